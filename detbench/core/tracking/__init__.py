"""HOTA, CLEAR and Identity, and the tracking ledger."""
