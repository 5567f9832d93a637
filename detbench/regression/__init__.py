"""Saved runs, paired comparison, gates and the nightly history."""
