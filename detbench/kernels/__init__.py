"""Compiled code: arrays in, arrays out, no I/O. Entered only through `boundary.kernel`."""
