"""Two models' outputs compared with each other, without labels."""
