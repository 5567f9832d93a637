"""Readers: one module per file format, and `sources`, which opens folders and archives."""
