"""LVIS: federated AP and fixed AP, for boxes and masks."""
