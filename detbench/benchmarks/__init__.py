"""From paths or arrays to a `Run`: read, join, score, slice and diagnose."""
