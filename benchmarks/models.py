"""Predicted and measured memory of real models, before and after, in each runtime.

    python -m benchmarks.models cuts MODEL... [--int8-io]    # a .tflite, or NAME:WIDTH:PIXELS
    python -m benchmarks.models tflite NAME_OR_FILE...    # a Keras application, or a .tflite
    python -m benchmarks.models onnx {minilm,piper,kokoro}...    # from the Hugging Face hub
    python -m benchmarks.models loops minilm [--budget B]    # ONNX, with cuts
    python -m benchmarks.models tensorflow NAME... [--batch N]    # a Keras application

Each row is a verified rewrite: both models ran in the runtime and gave the same outputs.
"""

import argparse
import itertools
import math
import time
from functools import partial
from pathlib import Path
from timeit import timeit
from typing import Any

import numpy as np

HUB = {
    "minilm": ("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"),
    "piper": ("rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"),
    "kokoro": ("onnx-community/Kokoro-82M-v1.0-ONNX", "onnx/model.onnx"),
}
LOOPS = {"minilm": {"batch_size": 8, "sequence_length": 512}}


def keras_function(name: str, batch: int, **options: Any) -> Any:
    """Untrained activations fade, so a softmax would give one output for every input."""
    import keras
    import tensorflow as tf

    keras.utils.set_random_seed(0)
    model = getattr(keras.applications, name)(weights=None, classifier_activation=None, **options)
    images = tf.TensorSpec([batch, *model.input_shape[1:]])
    return tf.function(model, autograph=False).get_concrete_function(images)


def keras_tflite(name: str) -> bytes:
    import tensorflow as tf

    return tf.lite.TFLiteConverter.from_concrete_functions([keras_function(name, 1)]).convert()


def keras_int8(spec: str) -> bytes:
    """Convert an application such as MobileNetV2:0.35:144, with int8 inputs and outputs."""
    import tensorflow as tf

    name, width, pixels = spec.split(":")
    shape = int(pixels), int(pixels), 3
    function = keras_function(name, 1, alpha=float(width), input_shape=shape)
    samples = np.random.default_rng(0).uniform(-1, 1, (4, 1, *shape)).astype(np.float32)
    converter = tf.lite.TFLiteConverter.from_concrete_functions([function])
    converter.optimizations = [tf.lite.Optimize.DEFAULT]
    converter.representative_dataset = lambda: ([sample] for sample in samples)
    converter.target_spec.supported_ops = [tf.lite.OpsSet.TFLITE_BUILTINS_INT8]
    converter.inference_input_type = converter.inference_output_type = tf.int8
    return converter.convert()


def count_macs(data: bytes) -> int:
    """Count from the file alone, so that the optimizer is not taken at its word."""
    from ai_edge_litert.schema_py_generated import BuiltinOperator, ModelT

    channels = {  # the dimension of the weights that lists an output's channels
        BuiltinOperator.CONV_2D: 0,
        BuiltinOperator.DEPTHWISE_CONV_2D: -1,
        BuiltinOperator.FULLY_CONNECTED: 0,
    }
    model, total = ModelT.InitFromPackedBuf(data, 0), 0
    main = model.subgraphs[0]
    for op in main.operators:
        code = model.operatorCodes[op.opcodeIndex]
        if (kind := max(code.builtinCode, code.deprecatedBuiltinCode)) in channels:
            weights, output = (
                main.tensors[n].shape.tolist() for n in (op.inputs[1], op.outputs[0])
            )
            total += math.prod(output) * math.prod(weights) // weights[channels[kind]]
    return total


def latencies(models: list[tuple[bytes, int]], seconds: float = 2) -> list[float]:
    """Run each model in its arena, in turns, and return the shortest time of each."""
    from tflite_micro import runtime

    loaded = [runtime.Interpreter.from_bytes(data, arena_size=arena) for data, arena in models]
    best, end, rounds = [math.inf] * len(loaded), time.perf_counter() + seconds, 0
    while (rounds := rounds + 1) <= 3 or time.perf_counter() < end:
        for at, interpreter in enumerate(loaded):
            details = interpreter.get_input_details(0)
            interpreter.set_input(np.ones(details["shape"], details["dtype"]), 0)
            began = time.perf_counter()
            interpreter.invoke()
            best[at] = min(best[at], time.perf_counter() - began)
    return best


def print_cuts(names: list[str], int8_io: bool) -> None:
    """The planning time includes measuring both arenas, and verifying the outputs."""
    from linearize.adapters.tflite import measure, optimize

    print(
        "| model | stock | no budget | cut | ratio | MACs | file, kB | latency, ms | planning, s |"
    )
    for name in names:
        old = Path(name).read_bytes() if name.endswith(".tflite") else keras_int8(name)
        began = time.perf_counter()
        new = optimize(old, budget="min", max_extra_cost="10%", int8_io=int8_io, verify=True).model
        seconds = time.perf_counter() - began
        stock, uncut, cut = (
            measure(data).total for data in (old, optimize(old, int8_io=int8_io).model, new)
        )
        before, after = latencies([(old, stock), (new, cut)])
        cells = (
            name.rpartition("/")[2].removesuffix(".tflite"),
            *(f"{stock:,}", f"{uncut:,}", f"{cut:,}", f"{cut / stock:.2f}"),
            f"{count_macs(old) / 1e6:.1f} M, {count_macs(new) / (count_macs(old) or 1) - 1:+.1%}",
            f"{len(old) / 1e3:,.0f} to {len(new) / 1e3:,.0f}",
            f"{before * 1e3:.1f} to {after * 1e3:.1f}",
            f"{seconds:.1f}",
        )
        print(f"| {' | '.join(cells)} |", flush=True)


def print_loops(names: list[str], budgets: list[str]) -> None:
    """Both models run in default sessions. A latency is the shortest of seven runs, in turns."""
    import onnxruntime as ort
    from huggingface_hub import hf_hub_download

    from linearize.adapters.onnx import optimize

    print("| model | budget | peak, MB | resident growth, MB | ratio | latency, ms | ratio | s |")
    for name, budget in itertools.product(names, budgets):
        path, began = hf_hub_download(*HUB[name]), time.perf_counter()
        result = optimize(path, budget=budget, dims=LOOPS[name], verify=True)
        seconds = time.perf_counter() - began
        sessions = [*map(ort.InferenceSession, (path, result.model.SerializeToString()))]
        feeds = {
            given.name: np.ones([LOOPS[name].get(dim, dim) for dim in given.shape], np.int64)
            for given in sessions[0].get_inputs()
        }
        runs = [[timeit(partial(s.run, None, feeds), number=1) for s in sessions] for _ in range(7)]
        (old, new), (before, after) = np.min(runs, axis=0), result.resident
        cells = (
            *(name, budget, f"{result.before / 1e6:.0f} to {result.after / 1e6:.0f}"),
            *(f"{before / 1e6:.0f} to {after / 1e6:.0f}", f"{after / before:.2f}"),
            *(f"{old * 1e3:.0f} to {new * 1e3:.0f}", f"{new / old:.2f}", f"{seconds:.0f}"),
        )
        print(f"| {' | '.join(cells)} |", *result.notes, sep="\n    ", flush=True)


def tflite(name: str, args: argparse.Namespace) -> Any:
    from linearize.adapters.tflite import optimize

    return optimize(name if name.endswith(".tflite") else keras_tflite(name), verify=True)


def onnx(name: str, args: argparse.Namespace) -> Any:
    from huggingface_hub import hf_hub_download

    from linearize.adapters.onnx import optimize

    phonemes = np.random.default_rng(0).integers(1, 100, (1, 100))
    scales = np.array([0.667, 1, 0.8], np.float32)
    options: dict[str, dict[str, Any]] = {
        "minilm": {"dims": {"batch_size": 8, "sequence_length": 128}},
        "piper": {
            "inputs": {
                "input": phonemes,
                "input_lengths": np.array([100], np.int64),
                "scales": scales,
            }
        },
        "kokoro": {"inputs": {"input_ids": phonemes[:, :24]}},
    }
    return optimize(hf_hub_download(*HUB[name]), **options[name])


def tensorflow(name: str, args: argparse.Namespace) -> Any:
    from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

    from linearize.adapters.tensorflow import optimize

    frozen = convert_variables_to_constants_v2(keras_function(name, args.batch))
    return optimize(frozen.graph.as_graph_def(), verify=True)


def main() -> None:
    runtimes = {run.__name__: run for run in (tflite, onnx, tensorflow)}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("runtime", choices=["cuts", "loops", *runtimes])
    parser.add_argument("--budget", nargs="+", default=["25%", "min"])
    parser.add_argument("models", nargs="+")
    parser.add_argument("--batch", type=int, default=8)
    parser.add_argument("--int8-io", action="store_true")
    args = parser.parse_args()
    if args.runtime == "cuts":
        print_cuts(args.models, args.int8_io)
        return
    if args.runtime == "loops":
        print_loops(args.models, args.budget)
        return
    print("| model | before | measured | after | measured | bound | measured ratio |")
    for name in args.models:
        result = runtimes[args.runtime](name, args)
        seen = result.verified
        sizes = (result.before, seen.before, result.after, seen.after, result.lower_bound)
        cells = ["-" if size is None else f"{size:,}" for size in sizes]
        ratio = f"{seen.after / seen.before:.3f}" if seen.before else "-"
        print(f"| {' | '.join([Path(name).stem, *cells, ratio])} |", flush=True)
        print(*(f"    {note}" for note in result.notes), sep="\n")


if __name__ == "__main__":
    main()
