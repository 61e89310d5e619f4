"""An arena's offsets as macros, for C and C++.

Any name is reduced to letters, digits and underscores, and made unique, so the header compiles.
"""

import re
from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Mapping
from textwrap import wrap

from linearize.arena.results import ArenaPlan, Layout
from linearize.graph.records import labels
from linearize.graph.whole_arena import ModelArenas

_LONGEST_NAME = 120


def macro_prefix(name: str) -> str:
    """Turn a file's name into the start of a macro's."""
    prefix = _identifier(name)
    return prefix if prefix[:1].isalpha() else f"ARENA_{prefix}".rstrip("_")


def to_header(
    layout: Layout, prefix: str, ops: Iterable[Hashable] = (), arenas: ModelArenas | None = None
) -> str:
    """Return a header whose macros start with `prefix`. `ops` numbers a plan's ops.

    With `arenas`, the size is the whole arena of the model's runtime.
    """
    prefix = macro_prefix(prefix)
    sizes = [f"#define {prefix}_SIZE {layout.size}"]
    if arenas:
        sizes = [
            *(f"/* {line} */" for line in wrap(arenas.sentence(), 94)),
            f"#define {prefix}_SIZE {max(arenas.given.total, layout.size)}",
            f"#define {prefix}_OPTIMIZED_SIZE {arenas.optimized.total}",
        ]
    offsets = {buffer.name: buffer.offset for buffer in layout.buffers if not buffer.workspace}
    guard = f"LINEARIZE_{prefix}_H"
    lines = [
        "/* Written by linearize arena. Offsets are in bytes from the start of the arena. */",
        f"#ifndef {guard}",
        f"#define {guard}",
        "",
        *sizes,
        f"#define {prefix}_ALIGNMENT {layout.alignment}",
        "",
    ]
    if isinstance(layout, ArenaPlan):
        offsets |= {view: offsets[root] for view, root in layout.aliases.items()}
        place = {op: at for at, op in enumerate(ops)}
        order = wrap(", ".join(str(place[op]) for op in layout.order), 96)
        lines += [
            "/* The offsets hold only if the ops, numbered from 0 as in the graph, run so. */",
            f"#define {prefix}_OP_COUNT {len(place)}",
            " \\\n  ".join([f"#define {prefix}_ORDER {{", *order]) + " }",
            "",
            *_defines(f"{prefix}_WORKSPACE", layout.workspaces),
        ]
    return "\n".join([*lines, *_defines(f"{prefix}_OFFSET", offsets), "", "#endif", ""])


def _defines(prefix: str, offsets: Mapping[Hashable, int]) -> Iterator[str]:
    """A name that is spelled like an earlier one gets a suffix that no name can have."""
    uses = Counter[str]()
    for name, text in labels(offsets).items():
        word = _identifier(text)
        uses[word] += 1
        suffix = f"_n{uses[word]}" if uses[word] > 1 else ""
        # Nothing is left that could end the comment, join lines or form a trigraph.
        comment = re.sub(r"[^ -~]|[*\\?]", "_", text[:_LONGEST_NAME])
        yield f"#define {prefix}_{word}{suffix} {offsets[name]} /* {comment} */"


def _identifier(text: str) -> str:
    return "_".join(re.findall(r"[A-Za-z0-9]+", text[-_LONGEST_NAME:])).upper()
