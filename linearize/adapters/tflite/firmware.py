"""A model as a C header: its bytes, the size of its arena and the operators to register."""

import re
from pathlib import Path

from linearize._support.files import PathLike
from linearize.adapters.tflite.model import ALIGNMENT, Model
from linearize.formats.c_header import macro_prefix
from linearize.graph.whole_arena import WholeArena

HEADER_SUFFIXES = (".h", ".hpp")

_BYTES_A_LINE = 16
# The methods of MicroMutableOpResolver that are not "Add" and the operator's name in CamelCase.
_METHODS = {
    "BATCH_MATMUL": "AddBatchMatMul",
    "CUMSUM": "AddCumSum",
    "PADV2": "AddPadV2",
    "UNIDIRECTIONAL_SEQUENCE_LSTM": "AddUnidirectionalSequenceLSTM",
    "CIRCULAR_BUFFER": "AddCircularBuffer",
    "TFLite_Detection_PostProcess": "AddDetectionPostprocess",
    "TFLM_DECODE": "AddDecode",
    "ethos-u": "AddEthosU",
}


def to_header(model: Model, arena: WholeArena, on_32_bits: WholeArena, path: PathLike) -> str:
    """Return a header for C11 or C++11, whose names come from the file's."""
    prefix = macro_prefix(Path(path).name.partition(".")[0])
    kinds = {op.type: op.custom for subgraph in model.subgraphs for op in subgraph.operators}
    methods = {kind: _method(kind, custom) for kind, custom in sorted(kinds.items())}
    calls = [f"(resolver).{method}();" for method in methods.values() if method]
    others = [re.sub(r"[^\w -]", "_", kind, flags=re.A) for kind in methods if not methods[kind]]
    rows = (model.data[at : at + _BYTES_A_LINE] for at in range(0, len(model.data), _BYTES_A_LINE))
    lines = [
        "/* Written by linearize optimize. */",
        f"#ifndef LINEARIZE_{prefix}_H",
        f"#define LINEARIZE_{prefix}_H",
        "",
        f"/* The whole arena ({arena.parts}),",
        f"   {arena.basis}. */",
        f"#define {prefix}_ARENA_SIZE {arena.total}",
        f"#define {prefix}_ARENA_ALIGNMENT {ALIGNMENT}",
        "/* With 32-bit pointers the tail is shorter. This figure is an estimate. */",
        f"#define {prefix}_ARENA_SIZE_32_BIT_ESTIMATE {on_32_bits.total}",
        "",
        f"/* For a tflite::MicroMutableOpResolver<{prefix}_OP_COUNT>. */",
        *(f"/* Register the custom operator {kind} with AddCustom. */" for kind in others),
        f"#define {prefix}_OP_COUNT {len(methods)}",
        " \\\n  ".join([f"#define {prefix}_ADD_OPS(resolver) do {{", *calls]) + " } while (0)",
        "",
        f"#define {prefix}_DATA_SIZE {len(model.data)}",
        "#ifdef __cplusplus",
        f"alignas({ALIGNMENT})",
        "#else",
        f"_Alignas({ALIGNMENT})",
        "#endif",
        f"static const unsigned char {prefix.lower()}_data[{prefix}_DATA_SIZE] = {{",
        *(f"  0x{row.hex(' ').replace(' ', ', 0x')}," for row in rows),
        "};",
        "",
        "#endif",
        "",
    ]
    return "\n".join(lines)


def _method(kind: str, custom: bool) -> str | None:
    if kind in _METHODS:
        return _METHODS[kind]
    if custom:
        return f"Add{kind[6:]}" if re.fullmatch(r"Signal[A-Za-z]+", kind) else None
    return "Add" + "".join(word if word == "2D" else word.capitalize() for word in kind.split("_"))
