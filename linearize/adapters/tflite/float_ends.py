"""The float inputs and outputs of a quantized model, and the same model without them.

Such a model converts at its ends, and a float tensor is four times its int8 twin. No cut helps,
since an input or output is whole in the arena. The firmware can do the conversion in its stead.
"""

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from linearize.adapters.tflite.editing import Editor
from linearize.adapters.tflite.model import Model, Subgraph


class FloatEnd(NamedTuple):
    """The operator at `position` converts between the model's `outer` tensor and an int8 one."""

    position: int
    outer: int
    inner: int
    is_input: bool


def float_ends(main: Subgraph) -> list[FloatEnd]:
    readers = Counter(n for op in main.operators for n in set(op.inputs))
    found = []
    for position, op in enumerate(main.operators):
        if op.type in ("QUANTIZE", "DEQUANTIZE") and len(op.inputs) == len(op.outputs) == 1:
            is_input = op.type == "QUANTIZE"
            outer, inner = (*op.inputs, *op.outputs)[:: 1 if is_input else -1]
            own, other = (main.inputs, main.outputs)[:: 1 if is_input else -1]
            types = main.tensors[outer].dtype, main.tensors[inner].dtype
            is_alone = outer in own and outer not in other and readers[outer] == is_input
            if is_alone and types == ("FLOAT32", "INT8") and main.tensors[inner].in_arena:
                found.append(FloatEnd(position, outer, inner, is_input))
    return found


def with_int8_ends(model: Model) -> tuple[bytes, list[str]]:
    """Return the model without those conversions, and notes on how to do them in firmware."""
    ends = float_ends(model.subgraphs[0])
    if not ends:
        return model.data, ["the model has no float input or output that could be int8"]
    editor = Editor(model)
    notes = list(_recipes(editor, model.subgraphs[0], ends))
    dropped = {end.position for end in ends}
    editor.main.operators = [op for at, op in enumerate(editor.main.operators) if at not in dropped]
    editor.replace_ends({end.outer: end.inner for end in ends})
    return editor.finish(), notes


def _recipes(editor: Editor, main: Subgraph, ends: list[FloatEnd]) -> Iterator[str]:
    for _, outer, inner, is_input in ends:
        quantization = editor.main.tensors[inner].quantization
        scale, zero = f"{quantization.scale[0]:.9g}", int(quantization.zeroPoint[0])
        if is_input:
            recipe = f"write round(x / {scale}) {zero:+}, limited to -128 to 127"
            yield f"input {main.inputs.index(outer)} is now int8: {recipe}"
        else:
            yield f"output {main.outputs.index(outer)} is now int8: read (q {-zero:+}) * {scale}"
