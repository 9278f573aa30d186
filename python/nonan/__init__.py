"""Arithmetic that survives zeros, infinities and NaN."""
