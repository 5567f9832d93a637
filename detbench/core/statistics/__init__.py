"""Classification, correlation and the quality of scores."""
