"""The detection ledger, and curves from it."""
