"""What fused formulas and GPU arrays share, whichever back end runs them.

`program` is the form in which work is handed to a back end, `ops` names the ops and gives their
dtypes, and `operators` turns Python's operators and NumPy's functions into those ops.
"""
