"""Runs the peers in a process of their own: on a large graph, one may crash or take hours."""

import os
import pickle
import subprocess
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from time import perf_counter
from typing import Any

from linearize.engine.deadline import Deadline
from linearize.graph import Graph
from linearize.peers import PEERS

_POLL_SECONDS = 0.1
_START_SECONDS = 120  # to import a framework, which no limit of the caller's counts


class PeerError(Exception):
    """A peer gave no order. The message says why."""


class PeerRunner:
    """A context that keeps the process between runs. It gives up on a run once `stopped()`."""

    def __init__(self, time_limit: float, stopped: Callable[[], Any] = lambda: False) -> None:
        self._time_limit, self._stopped = time_limit, stopped
        self._process: Any = None
        self._loaded: set[str] = set()

    def __enter__(self) -> "PeerRunner":
        return self

    def __exit__(self, *error: object) -> None:
        if self._process is not None:
            self._process.kill()
            self._process.communicate()
        self._process, self._loaded = None, set()

    def run(self, peer: str, graph: Graph) -> tuple[list[Any], float]:
        """Return the peer's order of a graph whose names are strings, and the seconds it took."""
        if peer not in self._loaded:
            tiny = Graph(outputs=["op"])
            tiny.add_op("op", size=1)
            self._ask(peer, tiny, _START_SECONDS)
            self._loaded.add(peer)
        return self._ask(peer, graph, self._time_limit)

    def _ask(self, peer: str, graph: Graph, seconds: float) -> tuple[list[Any], float]:
        self._process = self._process or subprocess.Popen(
            [sys.executable, "-c", _SERVE, *sys.path],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env={**os.environ, "PYTHONHASHSEED": "0"},  # dask.order iterates over sets of keys
        )
        process = self._process
        request, deadline = pickle.dumps((peer, graph.to_dict())), Deadline(seconds)

        def exchange() -> Any:
            process.stdin.write(request)
            process.stdin.flush()
            return pickle.load(process.stdout)

        with ThreadPoolExecutor(1) as thread:
            answer = thread.submit(exchange)
            try:
                while not (answer.done() or deadline.passed or self._stopped()):
                    wait([answer], _POLL_SECONDS)
            finally:
                if late := not answer.done():
                    process.kill()
        if late or answer.exception():
            self.__exit__()
            raise PeerError(f"gave no order in {seconds:g} s" if late else "crashed")
        if isinstance(result := answer.result(), str):
            raise PeerError(f"failed: {result}")
        return result


_SERVE = f"import sys; sys.path[:] = sys.argv[1:]; from {__name__} import serve; serve()"


def serve() -> None:
    """Answer each request on stdin with an order and its seconds, or with an error's text."""
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # what a peer prints must not get among the answers
    while True:
        peer, document = pickle.load(sys.stdin.buffer)
        try:
            run = PEERS[peer].prepare(Graph.from_dict(document))
            started = perf_counter()
            decode = run()
            seconds = perf_counter() - started
            answer: Any = decode(), seconds
        except Exception as error:  # one peer's failure is a result, and no reason to stop
            answer = f"{error!r:.200}"
        pickle.dump(answer, answers)
        answers.flush()
