"""The long checks: `make verify` runs them all."""
