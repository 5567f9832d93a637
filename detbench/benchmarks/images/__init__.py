"""Image boxes in any format, for any rules that score them."""
