"""DOTA task 1: oriented boxes in aerial images."""
