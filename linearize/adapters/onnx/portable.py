"""Making a model's own nodes the ones that run, so that their order holds.

ONNX Runtime has no kernel for some operators, such as HardSwish and Mish. As it loads a model it
replaces them, and calls of the model's functions, with their definitions. It runs such new nodes
after all others that are ready, which undoes any order.
"""

from collections import Counter
from pathlib import Path

from linearize.adapters._optimized import some
from linearize.adapters.onnx.model import OnnxModel, Proto
from linearize.adapters.onnx.runtime import TemporaryFileError, as_loaded
from linearize.errors import LinearizeError, require


def expanded(model: OnnxModel, folder: Path) -> tuple[OnnxModel, list[str]]:
    """Return the model with those definitions written out, and notes on what that took."""
    try:
        loaded = _kinds(as_loaded(model, folder, fused=False).proto)
    except TemporaryFileError:
        raise
    except LinearizeError:  # the model is for another runtime
        return model, []
    notes = []
    if replaced := sorted(_kinds(model.proto).keys() - loaded.keys()):
        try:
            inline = require("onnx.inliner", "onnx").inline_selected_functions
            local = [(function.domain, function.name) for function in model.proto.functions]
            proto = inline(model.proto, [*replaced, *local], inline_schema_functions=True)
        except (RuntimeError, ValueError):  # the next note covers it
            proto = model.proto
        if gone := [kind for _, kind in sorted(set(replaced) - _kinds(proto).keys())]:
            model = OnnxModel(proto, model.folder)
            loaded = _kinds(as_loaded(model, folder, fused=False).proto)
            notes.append(
                f"written out as the standard operators they stand for: {some(gone, 'op')}"
            )
    # A CastLike becomes a Cast, mostly of a constant.
    own = _kinds(model.proto)
    if added := loaded - own - Counter({("", "Cast"): own["", "CastLike"]}):
        notes.append(
            f"ONNX Runtime adds nodes of {some([kind for _, kind in added], 'kind')} on a CPU, and "
            "may then not keep this peak; leave out --portable for it"
        )
    return model, notes


def _kinds(proto: Proto) -> Counter[tuple[str, str]]:
    """Count the nodes by domain and type. The runtime turns each Constant into a weight."""
    nodes = (node for node in proto.graph.node if node.op_type != "Constant")
    return Counter((n.domain.removeprefix("ai.onnx") and n.domain, n.op_type) for n in nodes)
