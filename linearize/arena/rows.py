"""Buffers as an array of `(start, end, size)` rows: from a caller's list, or from an order."""

from collections.abc import Iterable, Mapping, Set
from contextlib import suppress
from numbers import Real
from typing import Any

import numpy as np

from linearize.arena.validate import find_fault
from linearize.engine.limits import whole
from linearize.errors import LinearizeError
from linearize.graph.arrays import MAX_TOTAL_BYTES, Arrays, Ints
from linearize.graph.memory import spans_of, steps_of
from linearize.graph.records import checked_bytes


def checked_rows(buffers: Iterable[Any]) -> Ints:
    """Return the rows as int64, or raise an error that names the first bad one."""
    if isinstance(buffers, str | bytes) or not isinstance(buffers, Iterable):
        raise LinearizeError(
            f"buffers are a list of (start, end, size) rows, not a {type(buffers).__name__}"
        )
    listed = buffers if isinstance(buffers, np.ndarray) and buffers.ndim else list(buffers)
    with suppress(ValueError):  # rows of several lengths
        rows = np.asarray(listed)
        if rows.dtype.kind == "i" and rows.shape[1:] == (3,):
            start, end, size = rows.T
            if ((start <= end) & (size >= 0)).all():
                return rows.astype(np.int64)
    checked = [checked_row(row, at) for at, row in enumerate(listed)]
    return np.array(checked, np.int64).reshape(-1, 3)


def checked_row(row: Any, name: object, fields: tuple[str, str] = ("start", "end")) -> list[int]:
    """Return one buffer's start, end and size. `fields` are the caller's words for the times."""
    try:
        start, end, size = row
    except (TypeError, ValueError):
        raise LinearizeError(f"buffer {name!r} is {row!r:.60}, not (start, end, size)") from None
    for field, time in zip(fields, (start, end), strict=True):
        if not isinstance(time, Real) or not -(2**63) <= time < 2**63 or time % 1:  # type: ignore[operator]
            raise LinearizeError(
                f"buffer {name!r}: {field} is {time!r:.60}, not a whole number of 64 bits"
            )
    if end < start:
        raise LinearizeError(
            f"buffer {name!r}: {fields[1]} ({end}) is below {fields[0]} ({start}); "
            f"a buffer is live from {fields[0]} until just before {fields[1]}"
        )
    return [int(start), int(end), checked_bytes(size, "buffer", name, "size")]


def checked_column(name: str, values: Any, count: int, least: int) -> Ints:
    """Return one whole number from `least` for each buffer, with `least - 1` for None."""
    if isinstance(values, str | bytes | Mapping | Set) or not np.iterable(values):
        raise LinearizeError(f"{name} must list a number for each buffer, not {values!r:.60}")
    numbers = [
        least - 1 if value is None else whole(f"{name}[{at}]", value, least)
        for at, value in enumerate(values)
    ]
    if len(numbers) != count:
        raise LinearizeError(f"{name} has {len(numbers):,} entries for {count:,} buffers")
    return np.array([min(number, MAX_TOTAL_BYTES) for number in numbers], np.int64)


def check_fixed(rows: Ints, alignments: Ints, fixed: Ints) -> None:
    """Refuse fixed offsets that no packing can keep."""
    if fault := find_fault(rows * (fixed >= 0)[:, None], fixed.clip(0), alignment=alignments):
        raise LinearizeError(f"the given offsets cannot be kept: {fault}")


def check_total(sizes: Ints, alignment: int, base: int = 0) -> None:
    """Refuse sizes whose offsets might not fit in an int64 if they are stacked from `base`."""
    total = base + sum(sizes.tolist()) + (alignment - 1) * max(1, int(np.count_nonzero(sizes)))
    if total >= MAX_TOTAL_BYTES:
        raise LinearizeError(
            f"the sizes, with room to align them, add up to {total:,} bytes, "
            "which would overflow the limit of 2**62"
        )


def rows_of(arrays: Arrays, ops: Ints) -> Ints:
    """Return a row for each storage, then one for each op that has a workspace."""
    first, last = spans_of(arrays, ops)
    busy = np.flatnonzero(arrays.workspace)
    step = steps_of(ops)[busy]
    # With no ops at all, the outputs must still not overlap.
    storages = np.column_stack([first, np.maximum(last, 0) + 1, arrays.size])
    return np.concatenate([storages, np.column_stack([step, step + 1, arrays.workspace[busy]])])
