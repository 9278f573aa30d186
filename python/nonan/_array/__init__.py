"""The array interface that traced values and GPU arrays share.

`operators` turns Python's operators and NumPy's functions into ops, and `refusals` says what to
write in place of the rest. `operands` decides which other objects are taken as arrays.
"""
