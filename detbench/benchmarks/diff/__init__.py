"""`detbench diff`: its options, the reading of two sets of results, and its run."""
