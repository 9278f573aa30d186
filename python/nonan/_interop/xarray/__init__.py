"""xarray's DataArray and Dataset."""
