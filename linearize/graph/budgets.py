"""A memory budget as callers give it, and the error for one that is not met."""

from decimal import Decimal
from numbers import Real
from re import fullmatch
from typing import Any

from linearize._support.units import parse_size
from linearize.errors import LinearizeError
from linearize.graph.arrays import MAX_TOTAL_BYTES, Arrays
from linearize.graph.memory import peak_of

Budget = int | float | str  # bytes, a size such as "12GiB", or a share of the given peak: "60%"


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


def resolve_budget(arrays: Arrays, budget: Budget) -> int:
    """Return the budget in whole bytes, rounded down."""
    if isinstance(budget, str):
        if share := fullmatch(r"\s*(\d{1,9}\.?\d*|\.\d+)\s*%\s*", budget):
            budget = int(Decimal(share[1]) * peak_of(arrays, arrays.given) / 100)
        elif fullmatch(r"\s*0?\.\d+\s*", budget):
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
        f"{budget!r:.60} is not a budget; give bytes, a size such as 12GiB, or a share of the "
        "given peak such as 60%"
    )
