"""`Search`: the search for an order as an object to watch, stop, save and resume.

It joins three parts: the engine's loop, the workers that run solvers, and a checkpoint. No order
leaves it before the memory model, which shares no code with the solvers, has confirmed it.
"""

import math
from typing import Any

from linearize._support.files import PathLike
from linearize.engine.events import Events
from linearize.engine.limits import whole
from linearize.engine.loop import Engine
from linearize.errors import LinearizeError, suggest
from linearize.graph.csr import Ints
from linearize.graph.memory import peak_of
from linearize.graph.sources import GraphLike
from linearize.graph.structure import Targets, prune
from linearize.search.checkpoint.checkpointer import Checkpointer
from linearize.search.checkpoint.reading import read_with_graph
from linearize.search.checkpoint.state import Snapshot, StateCodec
from linearize.search.history import History, Point
from linearize.search.methods import METHODS
from linearize.search.parallel import MAX_WORKERS
from linearize.search.parallel.single_worker import SingleWorker
from linearize.search.parallel.worker import SolverSpec, Updates
from linearize.search.result import Best, Schedule, verify


class Search(Engine):
    """An anytime search: it holds a valid order and a proved bound from the start.

    It stops at a peak of at most `target` bytes, at one within the fraction `gap` of the bound,
    or after `patience` seconds without gain. `workers` (default: one, or one for each thread of
    the Dask `client`'s cluster) share the best order and bound. With `checkpoint`, it resumes
    from that file and saves each order that beats the stored one by `min_delta` bytes, unless it
    is `read_only`.

    >>> search = Search({"a": ["c"], "b": ["d"], "c": ["e"], "d": ["e"]})
    >>> @search.on("completed")
    ... def report(search):
    ...     print(search.reason, search.peak)
    >>> result = search.run(time_limit=10)
    optimal 3
    """

    task: Any  # a SingleWorker or a Portfolio

    def __init__(
        self,
        graph: GraphLike,
        *,
        targets: Targets = None,
        method: str = "auto",
        seed: int = 0,
        workers: int | None = None,
        client: Any = None,
        target: float | None = None,
        gap: float | None = None,
        patience: float | None = None,
        checkpoint: PathLike | None = None,
        min_delta: float = 0,
        read_only: bool = False,
    ) -> None:
        if not isinstance(method, str) or method not in METHODS:
            hint = suggest(method, METHODS) or f"; use one of {', '.join(METHODS)}"
            raise LinearizeError(f"unknown method {method!r:.80}{hint}")
        if workers is not None and whole("workers", workers, 1) > MAX_WORKERS:
            raise LinearizeError(f"workers must be at most {MAX_WORKERS}, not {workers}")
        if isinstance(target, str | list | tuple):
            raise LinearizeError("target is a peak in bytes; name ops or tensors with targets")
        if checkpoint is None and (min_delta or read_only):
            raise LinearizeError("min_delta and read_only need a checkpoint")
        self.method, self.seed = method, whole("seed", seed)
        # A method that builds one order runs to its end, on one worker: half an order is no use.
        self._anytime = bool(METHODS[method].cycle)
        self.graph = prune(graph, targets)
        self._arrays = self.graph.frozen()
        self.given_peak = peak_of(self._arrays, self._arrays.given)
        self.history = History()
        self._verified = Best(self._arrays.given, self.given_peak, 0)
        self._codec, spec = StateCodec(self._arrays), SolverSpec(self._arrays, method, self.seed)
        if self._anytime and (client is not None or (workers or 1) > 1):
            from linearize.search.parallel.portfolio import Portfolio  # slow to import

            task: Any = Portfolio(spec, workers, client)
        else:
            task = SingleWorker(spec)
        super().__init__(task, target=target, gap=gap, patience=patience, unit=self.graph.unit)
        self.workers: int = task.workers
        self._record(task.progress())
        if checkpoint is not None:
            checkpointer = Checkpointer(checkpoint, self.graph, min_delta, read_only)
            if checkpointer.restored:
                self._restore(checkpointer.restored)
            checkpointer.attach(self, self._snapshot, self._adopt)

    @classmethod
    def from_checkpoint(cls, path: PathLike, **options: Any) -> "Search":
        """Resume from a checkpoint alone. It supplies the graph, method, seed and workers."""
        graph, (_, saved) = read_with_graph(path)
        if saved is not None:
            stored = {"method": saved["method"], "seed": saved["seed"]}
            if options.get("client") is None:
                stored["workers"] = len(saved["workers"])
            options = stored | options
        return cls(graph, checkpoint=path, **options)

    @property
    def peak(self) -> int:
        """The peak of the best order so far."""
        return self.task.value

    @property
    def lower_bound(self) -> int:
        return self.task.bound

    @property
    def work(self) -> int:
        """The work that every worker has done at least; `run(work=...)` is measured against it."""
        return self.task.work

    @property
    def best(self) -> Schedule:
        """The best order so far, checked by the memory model. Any thread may ask at any time."""
        best = self._verified_best()
        order = self._arrays.op_names(best.order)
        return Schedule(order, best.peak, best.bound, self.given_peak, self.graph)

    @property
    def steps(self) -> Ints:
        """The same order, as the positions of its ops in the graph."""
        return self._verified_best().order

    def run(self, time_limit: float | None = None, *, work: float | None = None) -> Schedule:
        """Search for `time_limit` more seconds, or until each worker has done `work` in all.

        With neither, and no `patience`, do a default amount of work, which gives the same order
        on any machine. Call again to go on. `reason` then says why the run stopped.
        """
        super().run(time_limit, work=work)
        return self.best

    def state_dict(self) -> dict[str, Any]:
        """Return JSON data from which a search of the same graph goes on to the same result.

        Call it between runs or from a handler.
        """
        return self._codec.encode(self._snapshot())

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Go to `state`, even an earlier one. With another method or seed, start from its order."""
        self._restore(self._codec.decode(state, "the state"))

    def __repr__(self) -> str:
        return f"<Search: round {self.round:,}, peak {self.peak:,}, bound {self.lower_bound:,}>"

    def _advance(self) -> bool:
        timed = self._deadline.left not in (None, math.inf) or self.patience is not None
        updates = self.task.step(self._work_limit(), self._deadline, timed)
        self._record(updates, self.round + 1)
        return bool(updates)

    def _settle(self) -> None:
        self._record(self.task.settle())

    def _limit_met(self) -> str | None:
        if self._anytime:
            return super()._limit_met()
        return "finished" if self.task.finished else None

    def _record(self, updates: Updates, round: int | None = None) -> None:
        seconds, round = self.elapsed, self.round if round is None else round
        for worker, (best, work, _, _) in updates.items():
            self.history.add(Point(seconds, round, worker, work, best.peak, best.bound))

    def _verified_best(self) -> Best:
        best, (order, peak, _) = self.task.best, self._verified
        if best.order is not order or not best.bound <= best.peak == peak:
            verify(self._arrays, best)
            self._verified = best
        return best

    def _adopt(self, best: Best) -> None:
        if best.peak < self.peak or best.bound > self.lower_bound:
            self.task.adopt(best)
            self._record(self.task.progress())

    def _snapshot(self) -> Snapshot:
        search = {
            "method": self.method,
            "seed": self.seed,
            "round": self.round,
            "seconds": self.elapsed,
            # A loaded solver repeats its last move, which must not extend the run.
            "work": max(self._work_before, self.task.work),
            "events": {event.value: self._counts[event] for event in Events},
            "workers": self.task.states(),
            "history": self.history.state_dict(),
        }
        return Snapshot(self._verified_best(), search)

    def _restore(self, restored: Snapshot) -> None:
        if self._running.locked():
            raise LinearizeError("a running search cannot load a state; interrupt it first")
        if (saved := restored.search) is not None:
            same = (saved["method"], saved["seed"]) == (self.method, self.seed)
            self.task.load(saved["workers"] if same else [])
            self._work_before = saved["work"] if same else 0
            self.round, self._seconds_before = saved["round"], saved["seconds"]
            self._counts.update(saved["events"])
            self.history.load_state_dict(saved["history"])
        self._adopt(restored.best)
        self.value, self.bound = self.task.value, self.task.bound
        self._terminated = False
