"""Other tools' call signatures and output files, as thin adapters."""
