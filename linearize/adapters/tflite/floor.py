"""Words for an arena that is too small: what does fit, and what keeps it from being smaller."""

from linearize.adapters.tflite.float_ends import float_ends
from linearize.adapters.tflite.model import Model
from linearize.adapters.tflite.reading import main_graph
from linearize.graph.memory import live_tensors
from linearize.graph.whole_arena import WholeArena

_MOST_NAMED = 3
_LONGEST_NAME = 48  # converters join the names of all fused layers


def explain(model: Model, arena: WholeArena, budget: int) -> str:
    """Describe the smallest model that was found, which does not fit in `budget` bytes."""
    main = model.subgraphs[0]
    roles = {main.tensors[n].name: "the output " for n in main.outputs}
    roles |= {main.tensors[n].name: "the input " for n in main.inputs}
    fullest = dict(list(live_tensors(main_graph(model)).items())[:_MOST_NAMED])
    held = ", ".join(
        f"{roles.get(str(name), '')}{_shortened(str(name))!r} ({size:,} B)"
        for name, size in fullest.items()
    )
    text = f"the model does not fit in {budget:,} B; the smallest arena found is {arena}"
    if arena.tail >= budget:
        text += ". The tail alone is too large, and only fewer operators or channels shorten it"
    if held:
        text += f". Where the head is fullest, it holds {held}"
    if any(main.tensors[end.outer].name in fullest for end in float_ends(main)):
        text += ". A float input or output is never cut: --int8-io makes it a quarter as large"
    return text


def _shortened(name: str) -> str:
    return name if len(name) <= _LONGEST_NAME else f"...{name[3 - _LONGEST_NAME :]}"
