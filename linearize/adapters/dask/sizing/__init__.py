"""The bytes of each task's result: estimated before the run, and corrected by measurement in it."""
