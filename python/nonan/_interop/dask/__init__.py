"""dask's arrays."""
