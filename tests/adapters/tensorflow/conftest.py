import pytest


def pytest_pycollect_makemodule():
    """Report a skip without the framework, however this folder is named on the command line."""
    pytest.importorskip("tensorflow")


@pytest.fixture
def graph():
    import tensorflow as tf

    with tf.Graph().as_default() as default:
        tf.compat.v1.set_random_seed(1)
        yield default
