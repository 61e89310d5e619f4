"""The means of meeting a memory budget."""
