"""The arithmetic that benchmarks share, without any benchmark's rules."""
