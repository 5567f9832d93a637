"""Boxes, their columns and conventions, and how two tables of them overlap."""
