"""A snapshot of the Python state that a model and its loss function can read.

A trace has that state built in. So it is stale once the state has changed, and wrong from the start
if the code itself changes the state at each call. The state is found by a walk from the model and
the loss function, along the names that their bytecode mentions.
"""

import dis
import functools
import inspect
import random
import sysconfig
from collections.abc import Callable, Iterator
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np
import torch

from linearize.adapters.torch import _compat
from linearize.adapters.torch.capture.containers import COLLECTIONS, CONSTANTS, Change, Container

_LIBRARIES = tuple(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib"))
_MOST_ITEMS = 100_000  # a longer list or dict is a data set, not a setting


class Unwatched:
    """An object of ours on a model. A trace depends on its `function`, and nothing else in it."""

    function: Callable[..., Any]


class SavedState:
    """Sees the attributes of the model's modules, and what the user's code reaches by name.

    That is the globals and closures of the loss function, of `forward` methods and of what they
    call, and the attributes of the objects found there.
    """

    def __init__(self, model: torch.nn.Module, loss_fn: Callable[..., Any]) -> None:
        self._names = {"forward", "__call__"}
        known = 0
        while known < len(self._names):  # code that is found may name more to look at
            known = len(self._names)
            self._walk([("loss_fn", loss_fn, False), ("model", model, True)])
        self._drawn = [(rng, rng.__getstate__()) for rng in self._generators]

    def changes(self) -> Iterator[Change]:
        """Yield each entry that is no longer what it was."""
        for container in self.containers:
            yield from container.changes()

    def undo_draws(self) -> bool:
        """Put the generators of `random` and NumPy back, and tell whether any had been used."""
        used = [
            (rng, state) for rng, state in self._drawn if repr(rng.__getstate__()) != repr(state)
        ]
        for rng, state in used:
            rng.__setstate__(state)
        return bool(used)

    def _walk(self, stack: list[tuple[str, Any, bool]]) -> None:
        self.containers: list[Container] = []
        self.modules: dict[str, torch.nn.Module] = {}
        shared = np.random.get_bit_generator()  # type: ignore[attr-defined]
        self._generators: list[Any] = [vars(random)["getstate"].__self__, shared]
        visited: dict[int, Any] = {}
        while stack:
            label, value, owned = stack.pop()
            if not isinstance(value, (*CONSTANTS, torch.Tensor)) and id(value) not in visited:
                visited[id(value)] = value
                stack += self._visit(label, value, owned)

    def _visit(self, label: str, value: Any, owned: bool) -> list[tuple[str, Any, bool]]:
        """Copy the entries of one object, and return the objects that it leads to."""
        if isinstance(value, Unwatched):
            return [(label, value.function, False)]
        if isinstance(value, FunctionType):
            return self._visit_function(value)
        if isinstance(value, MethodType):
            return [(label, value.__func__, False), (label, value.__self__, owned)]
        if isinstance(value, property):
            return [(label, value.fget, False)]
        if isinstance(value, staticmethod | classmethod):
            return [(label, value.__func__, False)]
        if isinstance(value, functools.partial):
            return [(label, part, owned) for part in (value.func, value.args, value.keywords)]
        if isinstance(value, random.Random | np.random.Generator | np.random.RandomState):
            if not isinstance(value, random.SystemRandom):
                self._generators.append(getattr(value, "bit_generator", value))
            return []
        if isinstance(value, np.ndarray):
            if value.size <= _MOST_ITEMS and not value.dtype.hasobject:
                self._add(label, value, owned)
            return []
        if isinstance(value, (*COLLECTIONS, tuple, dict)):
            if len(value) > _MOST_ITEMS:
                return []
            items = (
                dict(enumerate(value))
                if isinstance(value, tuple)
                else self._add(label, value, owned)
            )
            return [(f"{label}.{key}", item, owned) for key, item in items.items()]
        if isinstance(value, torch.nn.Module):
            self.modules[label] = value
            found = [(label, type(value), False)]
            for key, item in self._add(label, vars(value), True).items():
                if key in _compat.MODULE_PARTS:
                    found.append((label, item, True))
                elif key in _compat.MODULE_HOOKS or key in self._names:
                    found.append((f"{label}.{key}", item, True))
            return found
        if isinstance(value, type):
            return self._visit_class(value)
        if isinstance(value, ModuleType) and in_library(getattr(value, "__file__", None)):
            return []
        items = {}
        if isinstance(getattr(value, "__dict__", None), dict):
            items |= self._add(label, vars(value), owned, sorted(self._names & vars(value).keys()))
        if slots := self._names.intersection(_slots(type(value))):
            items |= self._add(label, value, owned, sorted(slots))
        found = [(f"{label}.{key}", item, owned) for key, item in items.items()]
        return found if _is_library_class(type(value)) else [*found, (label, type(value), False)]

    def _visit_class(self, cls: type) -> list[tuple[str, Any, bool]]:
        found = []
        for base in cls.__mro__:
            if base not in (torch.nn.Module, object):
                keys = sorted(self._names & vars(base).keys() - {"__init__"})
                items = {key: vars(base)[key] for key in keys}
                if _is_library_class(base):
                    items = {k: v for k, v in items.items() if isinstance(v, FunctionType)}
                else:
                    self._add(base.__name__, vars(base), False, keys)
                found += [(f"{base.__name__}.{key}", item, False) for key, item in items.items()]
        return found

    def _visit_function(self, function: FunctionType) -> list[tuple[str, Any, bool]]:
        self._names |= _names_in(function.__code__)
        found = [("", inspect.unwrap(function), False)]
        if not in_library(function.__code__.co_filename):
            scope, names = function.__globals__, _globals_in(function.__code__)
            items = dict(self._add("", scope, False, sorted(names & scope.keys())))
            cells = zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)
            items |= {name: self._add(name, cell, False).get("") for name, cell in cells}
            items["defaults"] = (function.__defaults__, function.__kwdefaults__)
            found += [(name, item, False) for name, item in items.items()]
        return found

    def _add(self, label: str, holder: Any, owned: bool, keys: Any = None) -> dict[Any, Any]:
        self.containers.append(Container(label, holder, owned, keys))
        return self.containers[-1].seen


def _slots(cls: type) -> list[str]:
    bases = (base for base in cls.__mro__ if "__slots__" in vars(base))
    return [k for base in bases for k, v in vars(base).items() if inspect.ismemberdescriptor(v)]


def in_library(path: str | None) -> bool:
    return path is None or path.startswith((*_LIBRARIES, "<frozen"))


def is_library_code(function: Any) -> bool:
    while isinstance(function, functools.partial):
        function = function.func
    if code := getattr(function, "__code__", None):
        return in_library(code.co_filename)
    return _is_library_class(type(function))


def _is_library_class(cls: type) -> bool:
    if cls.__module__ == "__main__":
        return False
    module = inspect.getmodule(cls)
    return module is not None and in_library(getattr(module, "__file__", None))


def _globals_in(code: CodeType) -> set[str]:
    """Leave out attributes: reading `output.loss` has nothing to do with a script's `loss`."""
    names = {
        step.argval
        for step in dis.get_instructions(code)
        if "GLOBAL" in step.opname or step.opname == "LOAD_NAME"
    }
    if names & {"globals", "eval", "exec"}:
        return _names_in(code)
    return names.union(*(_globals_in(c) for c in code.co_consts if isinstance(c, CodeType)))


def _names_in(code: CodeType) -> set[str]:
    names = set(code.co_names)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            names |= _names_in(constant)
        elif isinstance(constant, str) and constant.isidentifier():  # for getattr
            names.add(constant)
    return names
