"""What every long search shares: a loop that runs it in slices, limits, events and Ctrl-C."""
