"""Other libraries' arrays as operands of the statistics, of fused functions and of the ufuncs.

Each library has an adapter, which is imported only once one of its arrays is seen. It has some of
`reduce(request, operands)`, `call(body, args, kwargs)` and `apply_ufunc(ufunc, args, options)`.
"""
