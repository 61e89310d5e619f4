"""Frameworks, to a `Graph` and back. Each is an extra, and none imports another."""
