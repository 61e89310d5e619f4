from linearize.search.parallel import core_count  # noqa: F401
