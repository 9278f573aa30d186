"""polars' series and expressions."""
