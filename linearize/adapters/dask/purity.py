"""Which tasks may run twice: those that repeat their result and do nothing else.

Dask records no effects, so each task is searched for signs of one: the random key of an impure
delayed call, a function that writes or draws, or a generator with state. The array and dataframe
libraries are otherwise trusted. Any other Python function must show by its bytecode that it only
computes. A task in doubt runs once, which can cost memory but never correctness.
"""

import dis
import random
import re
from collections.abc import Collection, Iterable, Iterator
from functools import partial
from inspect import isclass, isfunction, ismodule
from os import PathLike
from types import CodeType, EllipsisType, FunctionType, NoneType
from typing import Any

import numpy as np
from dask.task_spec import Alias, DataNode, Task, TaskRef
from dask.utils import funcname, key_split

from linearize.adapters.dask._compat import fused_chain, is_blockwise
from linearize.adapters.dask.overwrites import reads_overwritten
from linearize.adapters.dask.task_graph import Key, TaskGraph

# What a search finds, as bits: an effect; code that may have one; code of the caller's; an object
# that such code could change; and a task that the caller has named.
_EFFECT, _DOUBT, _OWN_CODE, _OBJECT, _NAMED = 1, 2, 4, 8, 16

_TRUSTED = re.compile(
    r"(dask(?!\.bag)|numpy|pandas|xarray|flox|scipy|pyarrow|sparse|_?operator|math|c?y?toolz|tlz"
    r"|builtins)(\.|$)"
)
_WRITES = re.compile(
    r"(?i).*(store|save|write|dump|partd|barrier|memmap|tofile).*|_shuffle_group|collect|_link"
    r"|.*to[-_]?(csv|parquet|hdf|zarr|netcdf|sql|json|orc|pickle|feather|excel).*"
    r"|open|print|input|exec|eval|next|(set|del)(attr|item)|i(add|sub|mul|truediv)|copyto|put"
)
_SUSPECT = re.compile(  # in the caller's code: it draws, reads a clock or changes something
    r"(?i).*random.*|rvs|sample|shuffle|now|today|out|inplace|append|extend|insert|update|pop"
    r"|remove|clear|fill|fill_diagonal|place|putmask|at|sort|partition|resize|setdefault|getattr"
)
_CHANGES = re.compile(r"(STORE|DELETE)_(GLOBAL|ATTR|SUBSCR|SLICE)|INPLACE_.*|IMPORT_.*|YIELD_.*")
_IMPURE_KEY = re.compile(r"-[0-9a-f]{8}-[0-9a-f]{4}-4[0-9a-f]{3}-[0-9a-f]{4}-[0-9a-f]{12}")  # uuid4
_TOKENS = re.compile(r"(-[0-9a-f]{32})+$")
_DATA = int, float, complex, str, bytes, slice, range, NoneType, EllipsisType, PathLike, np.ndarray
_GENERATORS = np.random.Generator, np.random.BitGenerator, np.random.RandomState, random.Random


class Purity:
    """Masks of the tasks: `repeatable`, and `doubted` for those that only a name would make so.

    `overwritten` marks those that only read, but what the job also writes.

    `names`, if given, lists the only kinds that are repeatable, and vouches for their code.
    `refused` then has those of them with a known effect, and `unused` those that name no task.
    """

    def __init__(self, tasks: TaskGraph, names: Collection[str] | None = None) -> None:
        self._tasks, self._names = tasks, names or ()
        self._found: dict[int, int] = {}  # by the id of a function; the graph keeps each alive
        self._of_literal: dict[Key, int] = {}
        self.unused, self.refused = set(self._names), set[str]()
        found = np.array(list(map(self._task, tasks.keys, tasks.nodes)), int)
        is_call = np.array([isinstance(node, Task) for node in tasks.nodes], bool)
        is_alias = np.array([isinstance(node, Alias) for node in tasks.nodes], bool)
        in_doubt = (found & _DOUBT > 0) | (~found & (_OWN_CODE | _OBJECT) == 0)
        harmless = is_call & (found & _EFFECT == 0)
        self.pure, self.doubted = is_alias | (harmless & ~in_doubt), harmless & in_doubt
        self.overwritten = reads_overwritten(tasks, self.pure, _writes)
        self.pure &= ~self.overwritten
        self.repeatable = self.pure & (is_alias | (names is None) | (found & _NAMED > 0))

    def _task(self, key: Key, node: Any, is_layer: bool = False) -> int:
        if not isinstance(node, Task):
            return 0
        if chain := fused_chain(node):
            found = _any(self._task(*inner, is_blockwise(node)) for inner in chain[0].items())
            found |= self._values([*node.args[3:], *filter(_is_literal, chain[0].values())])
        else:
            found = self._values((node.func, *node.args, *node.kwargs.values()))
        if type(name := key[0] if type(key) is tuple and key else key) is not str:
            return found
        if _IMPURE_KEY.search(name):
            found |= _EFFECT
        elif name is key and not is_layer and _TOKENS.sub("", name) == funcname(node.func) != name:
            found &= _EFFECT | _NAMED  # `delayed(pure=True)` names a call so
        if self._names:
            kind, function = f"{key_split(name)}-", funcname(node.func)
            named = {n for n in self._names if kind.startswith(f"{n}-") or n == function}
            self.unused -= named
            self.refused |= named if found & _EFFECT else set()
            return found & _EFFECT | _NAMED if named else found
        return found

    def _values(self, values: Iterable[Any]) -> int:
        return _any(self._value(value) for value in values if not isinstance(value, _DATA))

    def _value(self, value: Any) -> int:
        if isinstance(value, Task):
            return self._task(value.key, value)
        if isinstance(value, TaskRef | Alias):
            return self._literal(value.target if isinstance(value, Alias) else value.key)
        if isinstance(value, DataNode):
            return self._values([value.value])
        if isinstance(value, tuple | list | set | frozenset | dict):
            if id(value) in self._found:  # it holds itself
                return 0
            self._found[id(value)] = 0
            found = self._values(value.values() if isinstance(value, dict) else value)
            del self._found[id(value)]
            return found
        if isinstance(value, _GENERATORS):
            return _EFFECT
        if ismodule(value) or isclass(value):
            home = value.__name__ if ismodule(value) else value.__module__
            return 0 if _TRUSTED.match(home) else _DOUBT
        if not callable(value):
            return 0 if type(value).__module__.startswith(("numpy", "pandas", "date")) else _OBJECT
        if id(value) not in self._found:
            self._found[id(value)] = 0  # it may call itself
            self._found[id(value)] = self._function(value)
        return self._found[id(value)]

    def _literal(self, key: Key) -> int:
        """A literal that a task reads may be a function or a generator too."""
        if key not in self._of_literal:
            tasks, self._of_literal[key] = self._tasks, 0
            if key in tasks.number and isinstance(node := tasks.nodes[tasks.number[key]], DataNode):
                self._of_literal[key] = self._value(node)
        return self._of_literal[key]

    def _function(self, function: Any) -> int:
        if isinstance(function, partial):
            return self._values((function.func, *function.args, *function.keywords.values()))
        # A decorator copies `__module__`, so a function is known by the module that it runs in.
        own = function.__globals__.get("__name__") if isfunction(function) else None
        module = own or getattr(function, "__module__", None) or type(function).__module__
        if not _TRUSTED.match(module):
            return _OWN_CODE | (self._code(function) if isfunction(function) else _DOUBT)
        if module.startswith("numpy.random") or _writes(function):
            return _EFFECT
        # A library's wrapper holds what it calls in a closure or in an attribute.
        held = [*_closure(function), *getattr(function, "__dict__", {}).values()]
        held += [getattr(function, name, None) for name in ("__self__", "first", "funcs", "func")]
        return self._values(held) & ~_OBJECT

    def _code(self, function: FunctionType) -> int:
        used = [*_closure(function), *(function.__defaults__ or ())]
        used += (function.__kwdefaults__ or {}).values()
        for step in _instructions(function.__code__):
            if (
                _CHANGES.fullmatch(step.opname)
                or (step.opname == "BINARY_OP" and step.argrepr.endswith("="))
                or (step.opname == "STORE_DEREF" and step.argval in function.__code__.co_freevars)
            ):
                return _DOUBT
            if step.opname == "LOAD_GLOBAL":
                used.append(function.__globals__.get(step.argval))
        if any(_WRITES.fullmatch(n) or _SUSPECT.fullmatch(n) for n in _names(function.__code__)):
            return _DOUBT
        found = self._values(used)
        is_shared = any(isinstance(value, list | set | dict) for value in used)
        return _DOUBT if is_shared or found & (_EFFECT | _DOUBT | _OBJECT) else 0


def _writes(function: Any) -> bool:
    return any(map(_WRITES.fullmatch, (funcname(function), type(function).__name__)))


def _is_literal(node: Any) -> bool:
    return isinstance(node, DataNode)


def _any(findings: Iterable[int]) -> int:
    found = 0
    for bits in findings:
        found |= bits
    return found


def _closure(function: Any) -> Iterator[Any]:
    for cell in getattr(function, "__closure__", None) or ():
        try:
            yield cell.cell_contents
        except ValueError:  # the variable was never set
            continue


def _instructions(code: CodeType) -> Iterator[dis.Instruction]:
    yield from dis.get_instructions(code)
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from _instructions(inner)


def _names(code: CodeType) -> Iterator[str]:
    """Yield the globals, attributes and keywords that some code names."""
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names(constant)
        elif isinstance(constant, tuple):
            yield from (name for name in constant if isinstance(name, str))
