"""Argoverse 2: 3D detection."""
