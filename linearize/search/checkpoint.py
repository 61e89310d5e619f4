"""The checkpoint file, and the handler that keeps a search and its file in step."""

import glob
import json
import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from time import monotonic
from typing import TYPE_CHECKING, Any, NamedTuple

from linearize._support.files import MAX_FILE_BYTES, PathLike, read_json, write_atomically
from linearize.engine.events import Events
from linearize.engine.limits import amount
from linearize.errors import GraphError, LinearizeError
from linearize.graph import Graph
from linearize.graph.memory import peak_of
from linearize.search.history import History
from linearize.search.result import Best, Schedule
from linearize.search.state import (
    CheckpointError,
    Restored,
    another_graph,
    check_header,
    fingerprint,
    unseal,
)

if TYPE_CHECKING:
    from linearize.search.driver import Search

_POLL_SECONDS = 0.5  # between looks for what other processes have written
_SAVE_SECONDS = 5.0  # between saves of the search's position, when the order does not improve
_SLOW_SECONDS = 0.1  # a write that takes longer is not repeated at once
_BRIEF_LOCK_SECONDS = 0.2  # during a search, which can try again later
_LAST_LOCK_SECONDS = 30.0


class Saved(NamedTuple):
    """What a checkpoint holds. `schedule.graph` is its graph."""

    schedule: Schedule
    history: History


def read_checkpoint(path: PathLike) -> Saved:
    """Check a checkpoint and return its content. It takes no lock and writes nothing."""
    graph, restored = read_alone(path)
    arrays, best, history = graph.frozen(), restored.best, History()
    if restored.search is not None:
        history.load_state_dict(restored.search["history"])
    given_peak = peak_of(arrays, arrays.given)
    schedule = Schedule(arrays.op_names(best.order), best.peak, best.bound, given_peak, graph)
    return Saved(schedule, history)


def read_alone(path: PathLike) -> tuple[Graph, Restored]:
    """Return the graph in a checkpoint, and the state that goes with it."""
    document, _ = _read(path)
    try:
        graph = Graph.from_dict(document["graph"])
    except GraphError as error:
        raise CheckpointError(f"{path} is damaged: {error}") from None
    if isinstance(document.get("unit"), str):
        graph.unit = document["unit"]
    graph_print = fingerprint(graph.frozen())
    if document.get("fingerprint") != graph_print:
        raise CheckpointError(f"{path} is damaged: its graph has been changed since it was written")
    return graph, unseal(document, graph.frozen(), graph_print, os.fspath(path))


class Checkpoint:
    """Handlers that resume a search from a file, save its gains, and take in those of others.

    The stored order gives way only to one that is better, by `min_delta` bytes at least.
    """

    def __init__(self, path: PathLike, *, min_delta: float = 0, read_only: bool = False) -> None:
        if not isinstance(path, str | os.PathLike) or not os.fspath(path):
            raise LinearizeError(f"checkpoint must be a file's path, not {path!r:.80}")
        self.path, self.read_only = os.fspath(path), bool(read_only)
        self.min_delta = amount("min_delta", min_delta) or 0
        self._file = Path(os.path.realpath(path))  # one lock for all links to it, from any folder
        self._stored: Best | None = None
        self._mark: tuple[Any, ...] | None = None
        self._swept = False
        self._next_poll = self._next_save = self._rest_until = 0.0

    def attach(self, search: "Search") -> None:
        """Resume `search` from the file if there is one, and keep the two in step from now on."""
        if os.path.exists(self._file) and not os.path.isfile(self._file):
            raise CheckpointError(f"{self.path} is a folder or a device; name a file")
        if not os.path.isdir(self._file.parent):
            raise CheckpointError(f"{self.path}: the folder {self._file.parent} does not exist")
        if restored := self._refresh(search):
            search._restore(restored)
        elif self.read_only:
            warnings.warn(f"{self.path} does not exist yet", stacklevel=3)
        if not self.read_only:
            import filelock  # slow to import, and only a writer needs it

            self._lock = filelock.FileLock(f"{self._file}.lock")
            graph = search.graph.to_dict()
            self._labels = [op["name"] for op in graph["ops"]]
            self._tail = f', "unit": {json.dumps(search.unit)},\n"graph": {json.dumps(graph)}}}\n'
        search.add_handler(Events.STARTED, self._sync)
        search.add_handler(Events.ORDER_IMPROVED, self._tick)
        search.add_handler(Events.ROUND_COMPLETED, self._tick)
        for event in (Events.COMPLETED, Events.INTERRUPTED):
            search.add_handler(event, self._sync, last=True)
        search.add_handler(Events.EXCEPTION_RAISED, self._rescue)

    def _tick(self, search: "Search") -> None:
        now = monotonic()
        if now >= self._next_save or (self._beats_stored(search) and now >= self._rest_until):
            self._sync(search)
        elif now >= self._next_poll:
            self._follow(search)

    def _rescue(self, search: "Search") -> None:
        """Save what a failed run has found, without hiding why it failed."""
        if not isinstance(search.exception, CheckpointError):
            try:
                self._sync(search, last=True)
            except CheckpointError as error:
                warnings.warn(str(error), stacklevel=2)

    def _beats_stored(self, search: "Search") -> bool:
        if self.read_only or self._stored is None:
            return not self.read_only
        gain = self._stored.peak - search.task.value
        return gain > 0 and gain >= self.min_delta

    def _sync(self, search: "Search", last: bool = False) -> None:
        began = monotonic()
        if self.read_only:
            self._follow(search)
        else:
            with self._locked(last) as held:
                if held:
                    self._follow(search)
                    self._write(search)
        now = monotonic()
        cost = now - began
        self._rest_until = now + 4 * cost if cost > _SLOW_SECONDS else now
        self._next_save = now + max(_SAVE_SECONDS, 20 * cost)

    def _follow(self, search: "Search") -> None:
        self._refresh(search)
        if self._stored is not None:
            search._adopt(self._stored)
        self._next_poll = monotonic() + _POLL_SECONDS

    def _refresh(self, search: "Search") -> Restored | None:
        """Read the file if it has changed since this object last read or wrote it."""
        mark = self._look()
        if mark == self._mark:
            return None
        restored = None
        if mark is not None:
            document, labels = _read(self._file, self.path)
            arrays = search._arrays
            # Only a string is sure to get the same label in every process.
            pairs = zip(arrays.columns.op_names, labels, strict=False)
            if any(isinstance(name, str) and name != label for name, label in pairs):
                raise another_graph(self.path)
            restored = unseal(document, arrays, search._fingerprint, self.path)
        self._mark, self._stored = mark, restored and restored.best
        return restored

    def _look(self) -> tuple[Any, ...] | None:
        """Tell versions of the file apart; None if it is absent or empty.

        Times can be coarse and inodes are reused, so the head, which holds the digest, counts too.
        """
        try:
            with open(self._file, "rb") as file:
                status, head = os.fstat(file.fileno()), file.read(512)
        except FileNotFoundError:
            return None
        except OSError as error:
            raise _failed("read", self.path, error) from error
        return (status.st_mtime_ns, status.st_size, head) if head else None

    def _write(self, search: "Search") -> None:
        best = search.task.best
        if self._stored is not None and not self._beats_stored(search):
            if best.peak != self._stored.peak:
                return
            best = self._stored._replace(bound=best.bound)
        state = search._sealed(best)
        state["order"] = list(map(self._labels.__getitem__, state["order"]))
        text = json.dumps(state, separators=(",", ":")).removesuffix("}") + self._tail
        if len(text) > MAX_FILE_BYTES:
            raise CheckpointError(
                f"{self.path} would exceed the limit of {MAX_FILE_BYTES >> 20} MiB on files that "
                "are read; search without a checkpoint, or with fewer workers"
            )
        write_atomically(self._file, text)
        self._mark, self._stored = self._look(), best

    @contextmanager
    def _locked(self, last: bool) -> Iterator[bool]:
        """Hold the lock, which ends with its process. Yield False if another holds it for long."""
        timeout = _LAST_LOCK_SECONDS if last else _BRIEF_LOCK_SECONDS
        try:
            # filelock takes some failures to create its file for contention, and waits them out.
            open(self._lock.lock_file, "ab").close()
            with self._lock.acquire(timeout, poll_interval=0.005):
                if not self._swept:
                    self._sweep()
                yield True
        except TimeoutError:
            if last:
                raise CheckpointError(
                    f"cannot write {self.path}: another process has held {self._file}.lock for "
                    f"{timeout:.0f} s"
                ) from None
            yield False
        except OSError as error:
            raise _failed("write", self.path, error) from error

    def _sweep(self) -> None:
        """Remove what writers that were killed left behind; under the lock, none is writing."""
        pattern = f".{glob.escape(self._file.name)}.{'[0-9a-f]' * 12}.tmp"
        for scratch in self._file.parent.glob(pattern):
            scratch.unlink(missing_ok=True)
        self._swept = True


def _read(path: PathLike, source: str | None = None) -> tuple[dict[str, Any], list[str]]:
    """Return the document, with op numbers for its order, and the labels of its ops."""
    source = source or os.fspath(path)
    try:
        document = read_json(path)
    except GraphError as error:
        raise CheckpointError(f"cannot read the checkpoint {error}") from None
    except OSError as error:
        raise _failed("read", source, error) from error
    check_header(document, source)
    try:
        labels = [op["name"] for op in document["graph"]["ops"]]
        number = dict(zip(labels, range(len(labels)), strict=True))
        document["order"] = [number[label] for label in document["order"]]
    except (KeyError, TypeError):
        raise CheckpointError(
            f"{source} is damaged: it needs a 'graph', and an 'order' that names that graph's ops"
        ) from None
    return document, labels


def _failed(verb: str, path: str, error: OSError) -> CheckpointError:
    return CheckpointError(f"cannot {verb} the checkpoint {path}: {error.strerror or error}")
