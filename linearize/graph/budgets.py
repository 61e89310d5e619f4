"""A memory budget and an allowance of extra cost as callers give them, and a budget's error."""

from decimal import Decimal
from numbers import Real
from re import fullmatch
from typing import Any

from linearize._support.units import parse_size
from linearize.errors import LinearizeError
from linearize.graph.arrays import MAX_TOTAL_BYTES, Arrays
from linearize.graph.memory import peak_of

Budget = int | float | str  # bytes, a size ("12GiB"), a share of the given peak ("60%") or "min"
Share = float | str  # 0.1 or "10%"

_NUMBER = r"\s*(\d{1,9}\.?\d*|\.\d+)\s*"


class BudgetError(LinearizeError):
    """A budget was not met.

    `peak` is the lowest that was reached, and `result` is what the call returns for that peak.
    `impossible` says that the budget is proved to be out of reach.
    """

    def __init__(
        self, message: str, peak: int = 0, result: Any = None, impossible: bool = False
    ) -> None:
        super().__init__(message)
        self.peak, self.result, self.impossible = peak, result, impossible


def is_min(budget: Budget | None) -> bool:
    """Tell the budget that asks for the lowest peak, and so is never missed."""
    return isinstance(budget, str) and budget.strip().lower() == "min"


def is_share(budget: Budget | None) -> bool:
    """Tell a budget in per cent, whose bytes depend on the graph."""
    return isinstance(budget, str) and bool(fullmatch(rf"{_NUMBER}%\s*", budget))


def resolve_share(share: Share) -> float:
    """Return a `max_extra_cost` as a fraction."""
    if isinstance(share, str) and (text := fullmatch(rf"{_NUMBER}(%?)\s*", share)):
        return float(Decimal(text[1]) / (100 if text[2] else 1))
    if isinstance(share, bool) or not isinstance(share, Real) or not share >= 0:
        raise LinearizeError(
            f"max_extra_cost is a share of the graph's cost, such as 0.1 or 10%, not {share!r:.60}"
        )
    return float(share)


def resolve_budget(arrays: Arrays, budget: Budget) -> int:
    """Return the budget in whole bytes, rounded down. For "min" that is 0, the peak to aim at."""
    if is_min(budget):
        return 0
    if isinstance(budget, str) and (share := fullmatch(rf"{_NUMBER}%\s*", budget)):
        budget = int(Decimal(share[1]) * peak_of(arrays, arrays.given) / 100)
    return resolve_size(budget)


def resolve_size(budget: Budget) -> int:
    """Return a budget that is neither "min" nor a share in whole bytes, rounded down."""
    if isinstance(budget, str):
        if fullmatch(r"\s*0?\.\d+\s*", budget):
            budget = float(budget)
        else:
            try:
                budget = parse_size(budget)
            except LinearizeError:
                raise _bad_budget(budget) from None
    if isinstance(budget, bool) or not isinstance(budget, Real) or not budget >= 0:
        raise _bad_budget(budget)
    if 0 < budget < 1:
        raise LinearizeError(
            f"the budget {budget} is less than a byte; for a share of the given peak, "
            f"write '{float(budget) * 100:g}%'"
        )
    return int(min(budget, MAX_TOTAL_BYTES))


def _bad_budget(budget: object) -> LinearizeError:
    return LinearizeError(
        f"{budget!r:.60} is not a budget; give bytes, a size such as 12GiB, a share of the "
        "given peak such as 60%, or min"
    )
