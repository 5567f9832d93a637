"""The readers, options and base rules that the benchmarks of image boxes share."""
