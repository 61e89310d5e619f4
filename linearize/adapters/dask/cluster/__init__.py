"""Following a plan on a cluster: by admission control in its scheduler, or else by gate tasks."""
