"""The process in which `runtime.py` runs a model. It imports nothing from the package."""

import pickle
import sys
from pathlib import Path
from typing import Any

import numpy as np


def _random_input(random: np.random.Generator, details: dict[str, Any]) -> Any:
    dtype, shape = np.dtype(details["dtype"]), details["shape"]
    if dtype.kind in "iu":  # a wide integer may well be an index
        low, high = (np.iinfo(dtype).min, np.iinfo(dtype).max) if dtype.itemsize < 4 else (0, 1)
        return random.integers(low, high, shape, dtype, endpoint=True)
    return np.asarray(random.normal(size=shape)).astype(dtype)


def _micro(data: bytes, inputs: int, outputs: int, invocations: int, arena: int) -> list[bytes]:
    from tflite_micro import runtime

    interpreter = runtime.Interpreter.from_bytes(data, arena_size=arena)
    random, results = np.random.default_rng(0), []
    for _ in range(invocations):
        for n in range(inputs):
            interpreter.set_input(_random_input(random, interpreter.get_input_details(n)), n)
        interpreter.invoke()
        results += [interpreter.get_output(n).tobytes() for n in range(outputs)]
    interpreter.print_allocations()
    return results


def _litert(data: bytes, invocations: int) -> list[bytes]:
    from ai_edge_litert.interpreter import Interpreter, OpResolverType

    # A delegate would choose its own order.
    kernels = OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
    interpreter = Interpreter(model_content=data, experimental_op_resolver_type=kernels)
    interpreter.allocate_tensors()
    random, results = np.random.default_rng(0), []
    for _ in range(invocations):
        for details in interpreter.get_input_details():
            interpreter.set_tensor(details["index"], _random_input(random, details))
        interpreter.invoke()
        for details in interpreter.get_output_details():
            results.append(interpreter.get_tensor(details["index"]).tobytes())
    return results


def _main() -> None:
    data, inputs, outputs, invocations, arena, path = pickle.load(sys.stdin.buffer)
    try:
        if sys.argv[1] == "LiteRT":
            results = _litert(data, invocations)
        else:
            results = _micro(data, inputs, outputs, invocations, arena)
    except (RuntimeError, ValueError, TypeError) as error:
        sys.exit(str(error))
    Path(path).write_bytes(pickle.dumps(results))


if __name__ == "__main__":
    _main()
