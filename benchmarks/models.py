"""Predicted and measured memory of real models, before and after, in each runtime.

    python -m benchmarks.models tflite NAME_OR_FILE...    # a Keras application, or a .tflite
    python -m benchmarks.models onnx {minilm,piper,kokoro}...    # from the Hugging Face hub
    python -m benchmarks.models tensorflow NAME... [--batch N]    # a Keras application

Each row is a verified rewrite: both models ran in the runtime and gave the same outputs.
"""

import argparse
from pathlib import Path
from typing import Any

import numpy as np

HUB = {
    "minilm": ("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"),
    "piper": ("rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"),
    "kokoro": ("onnx-community/Kokoro-82M-v1.0-ONNX", "onnx/model.onnx"),
}


def keras_function(name: str, batch: int) -> Any:
    """Untrained activations fade, so a softmax would give one output for every input."""
    import keras
    import tensorflow as tf

    keras.utils.set_random_seed(0)
    model = getattr(keras.applications, name)(weights=None, classifier_activation=None)
    images = tf.TensorSpec([batch, *model.input_shape[1:]])
    return tf.function(model, autograph=False).get_concrete_function(images)


def keras_tflite(name: str) -> bytes:
    import tensorflow as tf

    return tf.lite.TFLiteConverter.from_concrete_functions([keras_function(name, 1)]).convert()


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
    parser.add_argument("runtime", choices=runtimes)
    parser.add_argument("models", nargs="+")
    parser.add_argument("--batch", type=int, default=8)
    args = parser.parse_args()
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
