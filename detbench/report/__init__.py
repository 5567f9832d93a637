"""The only code that rounds or draws: text tables, Markdown, JUnit, figures and HTML."""
