"""Checks on hardware that is not there. Nothing here is part of the wheel."""
