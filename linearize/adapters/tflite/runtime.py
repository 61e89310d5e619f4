"""Running a model in the real TFLite Micro, or in LiteRT if Micro lacks one of its kernels."""

import pickle
import re
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

from linearize.adapters._optimized import VerificationError, Verified
from linearize.adapters.tflite.layout import head_size, timeline
from linearize.adapters.tflite.model import Model, load, parse
from linearize.adapters.tflite.reading import has_state
from linearize.errors import LinearizeError, require
from linearize.files import PathLike

_MICRO, _LITERT = "TFLite Micro", "LiteRT"
_STATEFUL_INVOCATIONS = 3  # a state that goes wrong shows only in a later one


class Arena(NamedTuple):
    """The head holds tensors and scratch buffers, the tail the runtime's own data."""

    head: int
    tail: int
    total: int


class _Run(NamedTuple):
    outputs: list[bytes]
    arena: Arena | None


class _CannotRun(LinearizeError):
    pass


def measure(model: PathLike | bytes) -> Arena:
    """Return the bytes that TFLite Micro allocates for a model, with this machine's kernels."""
    arena = _run(load(model), _MICRO, invocations=0).arena
    assert arena is not None
    return arena


def compare(old: Model, new: bytes, notes: list[str]) -> Verified:
    """Run both on the same random inputs; raise unless they agree and the arena is no larger."""
    invocations = _STATEFUL_INVOCATIONS if has_state(old) else 1
    runtime = _MICRO
    try:
        before = _run(old, runtime, invocations)
    except _CannotRun as error:
        runtime = _LITERT
        try:
            before = _run(old, runtime, invocations)
        except _CannotRun as second:
            raise LinearizeError(f"{error}, and {second}; leave out --verify") from None
        notes.append(f"{error}; LiteRT, which ignores the plan, checked the order alone")
    try:
        after = before if new == old.data else _run(parse(new), runtime, invocations)
    except _CannotRun as error:
        raise VerificationError(f"after the rewrite, {error}") from None
    if after.outputs != before.outputs:
        raise VerificationError(f"the new model gives other outputs in {runtime}")
    if not before.arena or not after.arena:
        return Verified(runtime, None, None, identical=True)
    if after.arena.total > before.arena.total:
        raise VerificationError(
            f"the new model's arena is larger in {runtime}, {after.arena.total:,} bytes against "
            f"{before.arena.total:,}, for scratch buffers that we do not know; keep the old model"
        )
    notes.append(
        f"the whole arena, with its tail, takes {after.arena.total:,} bytes on this machine"
    )
    return Verified(runtime, before.arena.head, after.arena.head, identical=True)


def _run(model: Model, runtime: str, invocations: int) -> _Run:
    """Use another process: Micro reports only to its stderr, and aborts on some models."""
    if runtime == _MICRO:
        require("tflite_micro", "tflite")
    head = head_size(timeline(model, model.file_orders), model.usable_plan)
    ample = min(4 * head + 2 * len(model.data) + (16 << 20), (1 << 31) - 1)
    main = model.subgraphs[0]
    with tempfile.TemporaryDirectory() as folder:
        results = Path(folder, "outputs")
        job = (model.data, len(main.inputs), len(main.outputs), invocations, ample, str(results))
        process = subprocess.run(
            [sys.executable, Path(__file__).with_name("_invoke.py"), runtime],
            input=pickle.dumps(job),
            capture_output=True,
            check=False,
        )
        log = process.stderr.decode(errors="replace")
        if process.returncode:
            lines = [line for line in log.splitlines() if line.strip() and line[:5] != "INFO:"]
            cause = lines[0].strip() if lines else f"it ended with status {process.returncode}"
            raise _CannotRun(f"{runtime} cannot run the model ({cause:.200})")
        outputs = pickle.loads(results.read_bytes())
    figures = {part: int(size) for part, size in re.findall(r"Arena allocation (\w+) (\d+)", log)}
    return _Run(outputs, Arena(**figures) if figures else None)
