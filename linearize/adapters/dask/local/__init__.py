"""Following a plan on this machine: on our own loop, or by steering that of Dask."""
