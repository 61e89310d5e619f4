from linearize.search.parallel import MAX_WORKERS  # noqa: F401
