"""The benchmarks, a package each, with their registry and the code that several of them share."""
