"""Running a model in the real TFLite Micro, or in LiteRT if Micro lacks one of its kernels."""

import re
from functools import lru_cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

from linearize._support.files import PathLike
from linearize.adapters import _process
from linearize.adapters._optimized import VerificationError, Verified
from linearize.adapters.tflite.model import HOST, Model, load, parse
from linearize.adapters.tflite.reading import has_state
from linearize.adapters.tflite.tail import RUNTIME, estimate
from linearize.errors import LinearizeError, require
from linearize.graph.whole_arena import WholeArena

_LITERT = "LiteRT"
_STATEFUL_INVOCATIONS = 3  # a state that goes wrong shows only in a later one
_LARGEST_ARENA = (1 << 31) - 16


class Arena(NamedTuple):
    """The head holds tensors and scratch buffers, the tail the runtime's own data.

    `total` is the smallest arena in which the model loads, which can be more than their sum.
    """

    head: int
    tail: int
    total: int


class _CannotRun(LinearizeError):
    pass


def measure(model: PathLike | bytes) -> Arena:
    """Return the bytes that TFLite Micro needs for a model, with this machine's pointers."""
    return _measure(load(model).data)


def whole_arena(model: Model) -> WholeArena:
    """Measure a model's arena. Estimate it for another build, or if TFLite Micro cannot load it."""
    estimated = estimate(model)
    if model.build != HOST or not find_spec("tflite_micro"):
        return estimated
    try:
        return estimated._replace(**_measure(model.data)._asdict(), measured=True)
    except _CannotRun:
        return estimated


def compare(old: Model, new: bytes, notes: list[str]) -> Verified:
    """Run both on the same random inputs, each in exactly the arena that it is said to need.

    Raise unless they agree and the new arena is no larger.
    """
    invocations = _STATEFUL_INVOCATIONS if has_state(old) else 1
    main = old.subgraphs[0]

    def outputs(data: bytes, runtime: str) -> Any:
        if runtime == _LITERT:
            return _call(runtime, "litert", data, invocations)[0]
        ends = len(main.inputs), len(main.outputs)
        return _call(runtime, "micro", data, *ends, invocations, _measure(data).total)[0]

    runtime = RUNTIME
    try:
        expected = outputs(old.data, runtime)
    except _CannotRun as error:
        runtime = _LITERT
        try:
            expected = outputs(old.data, runtime)
        except _CannotRun as second:
            raise LinearizeError(f"{error}, and {second}; leave out --verify") from None
        notes.append(f"{error}; LiteRT, which ignores the plan, checked all but that")
    try:
        if new != old.data and outputs(new, runtime) != expected:
            raise VerificationError(f"the new model gives other outputs in {runtime}")
    except _CannotRun as error:
        raise VerificationError(f"after the rewrite, {error}") from None
    if runtime == _LITERT:
        return Verified(runtime, None, None, identical=True)
    before, after = _measure(old.data), _measure(new)
    if after.total > before.total and old.build == HOST:
        raise VerificationError(
            f"the new model's arena is larger in {runtime}, {after.total:,} bytes against "
            f"{before.total:,}, for scratch buffers that we do not know; keep the old model"
        )
    return Verified(runtime, before.head, after.head, identical=True)


@lru_cache(maxsize=8)  # a model before and after, and the cuts that were tried
def _measure(data: bytes) -> Arena:
    require("tflite_micro", "tflite")
    guess = estimate(parse(data)).total
    ample = min(4 * guess + 2 * len(data) + (16 << 20), _LARGEST_ARENA)
    total, log = _call(RUNTIME, "smallest_arena", data, ample, min(guess, ample))
    figures = dict(re.findall(r"Arena allocation (\w+) (\d+)", log))
    return Arena(int(figures["head"]), int(figures["tail"]), total)


def _call(runtime: str, function: str, *arguments: Any) -> tuple[Any, str]:
    """Use another process: Micro reports only to its stderr, and aborts on some models."""
    try:
        return _process.call(Path(__file__).with_name("_invoke.py"), function, *arguments)
    except _process.ChildError as error:
        raise _CannotRun(f"{runtime} cannot run the model ({error!s:.200})") from None
