"""pandas' Series and DataFrame."""
