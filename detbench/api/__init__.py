"""Ways to use any benchmark: streaming, ranking, checking and converting."""
