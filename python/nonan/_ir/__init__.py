"""The intermediate representation, which every other package speaks.

`ops` has the primitives, and `promotion` gives their dtypes. A formula is a `graph`, in which
`views` move values about. `simplify` shares and drops its nodes, `text` stores it, and `cache`
keeps what is worked out from it. A back end is handed a `program` for each of its stages.
"""
