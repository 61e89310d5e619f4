"""The process in which `runtime.py` runs a model. It imports nothing from the package."""

import os
from typing import Any

import numpy as np

_ALIGNMENT = 16


def _random_input(random: np.random.Generator, details: dict[str, Any]) -> Any:
    dtype, shape = np.dtype(details["dtype"]), details["shape"]
    if dtype.kind in "iu":  # a wide integer may well be an index
        low, high = (np.iinfo(dtype).min, np.iinfo(dtype).max) if dtype.itemsize < 4 else (0, 1)
        return random.integers(low, high, shape, dtype, endpoint=True)
    return np.asarray(random.normal(size=shape)).astype(dtype)


def micro(data: bytes, inputs: int, outputs: int, invocations: int, arena: int) -> list[bytes]:
    from tflite_micro import runtime

    interpreter = runtime.Interpreter.from_bytes(data, arena_size=arena)
    random, results = np.random.default_rng(0), []
    for _ in range(invocations):
        for n in range(inputs):
            interpreter.set_input(_random_input(random, interpreter.get_input_details(n)), n)
        interpreter.invoke()
        results += [interpreter.get_output(n).tobytes() for n in range(outputs)]
    return results


def smallest_arena(data: bytes, ample: int, guess: int) -> int:
    """Log the head and the tail, and return the smallest aligned arena in which the model loads."""
    from tflite_micro import runtime

    runtime.Interpreter.from_bytes(data, arena_size=ample).print_allocations()

    def loads(units: int) -> bool:
        if not (child := os.fork()):  # in too small an arena, the runtime may crash
            status = 1
            try:
                os.close(2)
                runtime.Interpreter.from_bytes(data, arena_size=units * _ALIGNMENT)
                status = 0
            finally:
                os._exit(status)
        return os.waitpid(child, 0)[1] == 0

    # Widen a bracket around the guess, and then bisect it.
    low, high, reach = guess // _ALIGNMENT - 1, guess // _ALIGNMENT, 4
    while not loads(high) and high * _ALIGNMENT < ample:
        low, high, reach = high, high + reach, 4 * reach
    while low > 0 and loads(low):
        low, high, reach = max(low - reach, 0), low, 4 * reach
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (low, middle) if loads(middle) else (middle, high)
    return high * _ALIGNMENT


def litert(data: bytes, invocations: int) -> list[bytes]:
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
