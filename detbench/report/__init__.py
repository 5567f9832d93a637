"""Reports of runs, comparisons, nights and leaderboards: text, tables, JUnit, figures and HTML."""
