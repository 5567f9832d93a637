"""Tracking metrics, which see only ids and similarities, and the protocols that prepare them."""
