"""Drop-ins for other evaluators, with their call signatures, their quirks and their output."""
