"""The one way from two sources to a result, for every benchmark."""
