"""Compiled loops over integer arrays: Cython in pure-Python syntax, mostly run without the GIL.

A kernel knows no graph and no names. It checks each array as it enters (`base.pxd`), and indexes
without checks after that. A kernel that searches counts its `work`, and returns when a given amount
is spent, so that the engine can stop it. The factors in `work +=` are rough nanoseconds; changing
one changes where a seeded search ends.
"""
