"""Runs the installed build at the level `avx512`, on an Ice Lake that Bochs emulates."""
