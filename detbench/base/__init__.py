"""The tools of every layer: errors, notes, limits, arrays, files and threads."""
