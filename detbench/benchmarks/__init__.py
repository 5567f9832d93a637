"""From paths or arrays to a `Result`: read, join, score, slice and diagnose."""
