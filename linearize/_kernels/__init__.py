"""Compiled loops over integer arrays: Cython in pure-Python syntax, run without the GIL."""
