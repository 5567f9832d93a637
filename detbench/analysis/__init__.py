"""The reasons behind a number: diagnoses of the input, errors by cause, and suspect labels."""
