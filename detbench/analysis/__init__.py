"""The reasons behind a number: diagnoses, error breakdown, slices and leaderboards."""
