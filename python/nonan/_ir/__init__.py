"""What fused formulas and GPU arrays share, whichever back end runs them.

`ops` makes an object of each row of the table in `src/ops/table.rs`, and `promotion` gives their
dtypes. A formula is a `graph`, in which `views` move values about, and a back end is handed a
`program` for each of its stages. `operators` turns Python's operators and NumPy's functions into
ops, and `refusals` says what to write in place of the rest.
"""
