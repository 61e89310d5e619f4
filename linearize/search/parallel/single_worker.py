"""One solver on the calling thread, behind the same interface as a `Portfolio`."""

from linearize.search.parallel.worker import Progress, SolverSpec, Updates
from linearize.search.result import Best
from linearize.search.solver import SolverState


class SingleWorker:
    """The engine's task for one worker: no thread, no copy, and one solver step a round."""

    workers = 1

    def __init__(self, spec: SolverSpec) -> None:
        self._spec = spec
        self.load([])

    def __del__(self) -> None:
        if hasattr(self, "_solver"):
            self._solver.close()

    def step(self, *limits: object) -> Updates:
        """Run one slice. The engine checks the limits after each, so they are not needed here."""
        try:
            self._solver.step()
        except BaseException:
            # Ctrl-C may land in the middle of a slice; only the saved state can be trusted then.
            self.load(self.states())
            raise
        return self.progress()

    def settle(self) -> Updates:
        return {}

    def adopt(self, best: Best) -> None:
        self._solver.adopt(best)
        self.progress()

    def progress(self) -> Updates:
        progress = Progress.of(self._solver)
        self.best, self.work, self.default_work, self.finished = progress
        self.value, self.bound = self.best.peak, self.best.bound
        return {0: progress}

    def states(self) -> list[SolverState | None]:
        return [self._solver.state_dict()]

    def load(self, states: list[SolverState | None]) -> None:
        self._solver = self._spec.solver(0, states[0] if states else None)
        self.progress()
