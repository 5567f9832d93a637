"""File formats: a module for each, the parsers that they share, and `folders` to open files."""
