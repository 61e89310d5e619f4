"""What `fit` cut and recomputed, by the model's own scopes."""

from collections import Counter, defaultdict
from collections.abc import Hashable

from linearize.fitting.means import Origins
from linearize.fitting.recompute.rewrite import Rerun
from linearize.fitting.split import cuts_of
from linearize.graph import Graph
from linearize.render.names import Names, folded, scope_in
from linearize.render.text import counted, shown

_MOST_LINES = 8


def describe_changes(graph: Graph, op_origins: Origins) -> list[str]:
    """Return a few lines such as 'layers.*.mlp: 96 ops cut into up to 4 parts; 32 ops recomputed'.

    `graph` is the one that `fit` was given, or the one that it returned. Repeated layers count
    together, and scopes are shortened until they are few. An op with no scope goes by its type.
    """
    names, parts = Names(graph), cuts_of(op_origins)
    rerun = {op for op, steps in op_origins.values() if any(isinstance(s, Rerun) for s in steps)}
    scopes: dict[Hashable, str] = {}
    for new, (original, _) in op_origins.items():
        if original not in scopes and (original in parts or original in rerun):
            op = graph.ops.get(original) or graph.ops[new]
            scope = names.scope(op) if op.name == original else op.scope or scope_in(str(original))
            scopes[original] = folded(scope) if scope else f"{op.type or 'other'} ops"

    short = _shortened(set(scopes.values()))
    groups: dict[str, list[Hashable]] = defaultdict(list)
    for original, scope in scopes.items():
        groups[short[scope]].append(original)
    ranked = sorted(groups.items(), key=lambda group: -len(group[1]))
    if len(rest := ranked[_MOST_LINES - 1 :]) > 1:
        ranked[_MOST_LINES - 1 :] = [("elsewhere", [op for _, ops in rest for op in ops])]

    lines = []
    for scope, ops in ranked:
        facts = []
        if cut := Counter(parts[op] for op in ops if op in parts):
            into = f"{'up to ' * (len(cut) > 1)}{counted(max(cut), 'part')}"
            facts.append(f"{counted(cut.total(), 'op')} cut into {into}")
        if again := len(rerun.intersection(ops)):
            facts.append(f"{counted(again, 'op')} recomputed")
        lines.append(f"{shown(scope, 80)}: {'; '.join(facts)}")
    return lines


def _shortened(scopes: set[str]) -> dict[str, str]:
    """Cut all scopes to the greatest depth at which they fit the lines."""

    def cut(scope: str, depth: int) -> str:
        separator = "/" if "/" in scope else "."
        return scope if scope.endswith(" ops") else separator.join(scope.split(separator)[:depth])

    deepest = max((scope.count("/") or scope.count(".") for scope in scopes), default=0) + 1
    for depth in range(deepest, 0, -1):
        short = {scope: cut(scope, depth) for scope in scopes}
        if len({scope for scope in short.values() if not scope.endswith(" ops")}) <= _MOST_LINES:
            break
    return short
