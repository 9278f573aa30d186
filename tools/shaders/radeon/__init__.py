"""Runs a Radeon's machine code (RDNA 2, in waves of 64), to count the instructions that it issues.

It knows the instructions that nonan's shaders compile to, and refuses any other.
"""
