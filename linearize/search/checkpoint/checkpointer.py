"""The handlers that keep a search and its checkpoint file in step.

Several processes may share one file. A writer takes a lock, reads what the others have stored,
and replaces the file atomically only if it has something at least as good. So the stored peak
never rises, and a reader, which takes no lock, always sees a whole file.
"""

import glob
import json
import os
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from time import monotonic
from typing import Any

from linearize._support.files import MAX_FILE_BYTES, PathLike, write_atomically
from linearize.engine.deadline import Deadline
from linearize.engine.events import Events
from linearize.engine.limits import amount
from linearize.engine.loop import Engine
from linearize.errors import LinearizeError
from linearize.graph import Graph
from linearize.search.checkpoint.reading import failed, read_document
from linearize.search.checkpoint.state import CheckpointError, Snapshot, StateCodec, another_graph
from linearize.search.result import Best

_POLL_SECONDS = 0.5  # between looks for what other processes have written
_SAVE_SECONDS = 5.0  # between saves of the search's position, when the order does not improve
_SLOW_SECONDS = 0.1  # a write that takes longer is not repeated at once
_BRIEF_LOCK_SECONDS = 0.2  # during a search, which can try again later
_LAST_LOCK_SECONDS = 30.0  # at the end of a run, which has no later chance


class Checkpointer:
    """Saves a search's gains to a file, and takes in those of other processes.

    The stored order gives way only to one that is better, by `min_delta` bytes at least.
    `restored` is what the file held at the start, if it existed.
    """

    def __init__(self, path: PathLike, graph: Graph, min_delta: float, read_only: bool) -> None:
        if not isinstance(path, str | os.PathLike) or not os.fspath(path):
            raise LinearizeError(f"checkpoint must be a file's path, not {path!r:.80}")
        self.path, self.read_only = os.fspath(path), read_only
        self.min_delta = amount("min_delta", min_delta) or 0
        self._file = Path(os.path.realpath(path))  # one lock for all links to it, from any folder
        if os.path.exists(self._file) and not os.path.isfile(self._file):
            raise CheckpointError(f"{self.path} is a folder or a device; name a file")
        if not os.path.isdir(self._file.parent):
            raise CheckpointError(f"{self.path}: the folder {self._file.parent} does not exist")
        self._codec, self._swept = StateCodec(graph.frozen()), False
        self._stored: Best | None = None
        self._version: tuple[Any, ...] | None = None
        self._next_poll = self._next_save = self._earliest_save = Deadline(0)
        self.restored = self._refresh()
        if not read_only:
            import filelock  # slow to import, and only a writer needs it

            self._lock, document = filelock.FileLock(f"{self._file}.lock"), graph.to_dict()
            self._labels = [op["name"] for op in document["ops"]]
            self._tail = f', "unit": {json.dumps(graph.unit)},\n"graph": {json.dumps(document)}}}\n'
        elif not self.restored:
            warnings.warn(f"{self.path} does not exist yet", stacklevel=3)

    def attach(
        self, search: Engine, snapshot: Callable[[], Snapshot], adopt: Callable[[Best], None]
    ) -> None:
        """From now on, save the search's `snapshot()`, and let it `adopt` the stored result."""
        self._search, self._snapshot, self._adopt = search, snapshot, adopt
        search.add_handler(Events.STARTED, self._sync, last=False)
        search.add_handler(Events.ORDER_IMPROVED, self._tick)
        search.add_handler(Events.ROUND_COMPLETED, self._tick)
        for event in (Events.COMPLETED, Events.INTERRUPTED):
            search.add_handler(event, self._sync, last=True)
        search.add_handler(Events.EXCEPTION_RAISED, self._save_after_failure)

    def _tick(self) -> None:
        if self._next_save.passed or (self._beats_stored() and self._earliest_save.passed):
            self._sync(last=False)
        elif self._next_poll.passed:
            self._follow()

    def _save_after_failure(self) -> None:
        """Save what a failed run has found, without hiding why it failed."""
        if not isinstance(self._search.exception, CheckpointError):
            try:
                self._sync(last=True)
            except CheckpointError as error:
                warnings.warn(str(error), stacklevel=2)

    def _beats_stored(self) -> bool:
        if self.read_only or self._stored is None:
            return not self.read_only
        gain = self._stored.peak - self._search.task.value
        return gain > 0 and gain >= self.min_delta

    def _sync(self, *, last: bool) -> None:
        """Read, then write. Slow writes take a fifth of the time at most, or 5% with no gain."""
        began = monotonic()
        if self.read_only:
            self._follow()
        else:
            with self._locked(last) as held:
                if held:
                    self._follow()
                    self._write()
        cost = monotonic() - began
        self._earliest_save = Deadline(4 * cost if cost > _SLOW_SECONDS else 0)
        self._next_save = Deadline(max(_SAVE_SECONDS, 20 * cost))

    def _follow(self) -> None:
        self._refresh()
        if self._stored is not None:
            self._adopt(self._stored)
        self._next_poll = Deadline(_POLL_SECONDS)

    def _refresh(self) -> Snapshot | None:
        """Read the file if it has changed since this object last read or wrote it."""
        version, snapshot = self._version_on_disk(), None
        if version == self._version:
            return None
        if version is not None:
            document, labels = read_document(self._file, self.path)
            # Only a string is sure to get the same label in every process.
            pairs = zip(self._codec.arrays.columns.op_names, labels, strict=False)
            if any(isinstance(name, str) and name != label for name, label in pairs):
                raise another_graph(self.path)
            snapshot = self._codec.decode(document, self.path)
        self._version, self._stored = version, snapshot and snapshot.best
        return snapshot

    def _version_on_disk(self) -> tuple[Any, ...] | None:
        """Tell versions of the file apart; None if it is absent or empty.

        Times can be coarse and inodes are reused, so the head, which holds the digest, counts too.
        """
        try:
            with open(self._file, "rb") as file:
                status, head = os.fstat(file.fileno()), file.read(512)
        except FileNotFoundError:
            return None
        except OSError as error:
            raise failed("read", self.path, error) from error
        return (status.st_mtime_ns, status.st_size, head) if head else None

    def _write(self) -> None:
        kept = None if self._beats_stored() else self._stored
        if kept is not None and kept.peak != self._search.task.value:
            return
        best, search = self._snapshot()
        best = best if kept is None else kept.merged(best)
        state = self._codec.encode(Snapshot(best, search))
        state["order"] = list(map(self._labels.__getitem__, state["order"]))
        text = json.dumps(state, separators=(",", ":")).removesuffix("}") + self._tail
        if len(text) > MAX_FILE_BYTES:
            raise CheckpointError(
                f"{self.path} would exceed the limit of {MAX_FILE_BYTES >> 20} MiB on files that "
                "are read; search without a checkpoint, or with fewer workers"
            )
        write_atomically(self._file, text)
        self._version, self._stored = self._version_on_disk(), best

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
            raise failed("write", self.path, error) from error

    def _sweep(self) -> None:
        """Remove what writers that were killed left behind; under the lock, none is writing."""
        pattern = f".{glob.escape(self._file.name)}.{'[0-9a-f]' * 12}.tmp"
        for leftover in self._file.parent.glob(pattern):
            leftover.unlink(missing_ok=True)
        self._swept = True
