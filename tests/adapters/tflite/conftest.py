import pytest


def pytest_pycollect_makemodule():
    """Report a skip without the framework, however this folder is named on the command line."""
    pytest.importorskip("ai_edge_litert")
    pytest.importorskip("tflite_micro")
