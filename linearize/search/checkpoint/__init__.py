"""Saving and resuming a search: its state as JSON data, the file, and the handlers that write it.

Nothing here knows `Search`. A search hands over a `Snapshot`, and gets one back.
"""
