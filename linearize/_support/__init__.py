"""Plumbing that knows nothing of graphs: files, sizes as text, and notebook display."""
