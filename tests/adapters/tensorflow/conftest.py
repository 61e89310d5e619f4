import pytest

tf = pytest.importorskip("tensorflow")


@pytest.fixture
def graph():
    with tf.Graph().as_default() as default:
        tf.compat.v1.set_random_seed(1)
        yield default
