"""Saved runs, bootstrap intervals, comparisons, gates, leaderboards and the nightly history."""
