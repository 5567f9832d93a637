"""The public functions, and the classes that they return: `Result`, `Comparison` and others."""
