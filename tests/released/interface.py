"""Describe the public interface as JSON: each name with its arguments, and each command's flags.

`interface.json`, `graph.json` and `checkpoint.json` here were written by release 0.1.0. They
record what programs and files rely on, so they are never written again.
"""

import dataclasses
import importlib
import inspect

from linearize import cli

_NEVER_CONSTRUCTED = ("Events", "TrainStep")  # by a user


def arguments(function):
    """Return each argument as "name", "*name" if it is keyword-only, and "=default" if any."""
    try:
        parameters = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):  # a module, or a class without its own constructor
        return []
    marks = {"KEYWORD_ONLY": "*", "VAR_POSITIONAL": "...", "VAR_KEYWORD": "**"}
    return [
        marks.get(p.kind.name, "") + p.name + ("" if p.default is p.empty else f"={p.default!r}")
        for p in parameters
    ]


def described(name, value):
    """Return the arguments of a function, or of a class and each of its public members."""
    if not inspect.isclass(value):
        return {name: arguments(value)}
    own = [base for base in value.__mro__ if base.__module__.startswith("linearize")]
    members = {member for base in own for member in vars(base) if not member.startswith("_")}
    if dataclasses.is_dataclass(value):
        members |= {field.name for field in dataclasses.fields(value)}
    methods = {member: getattr(value, member, None) for member in sorted(members)}
    return {name: [] if name in _NEVER_CONSTRUCTED else arguments(value)} | {
        f"{name}.{member}": arguments(method) if inspect.isroutine(method) else []
        for member, method in methods.items()
    }


def names_of(module):
    if module == "linearize.cli.progress":
        return described("ProgressBar", importlib.import_module(module).ProgressBar)
    module = importlib.import_module(module)
    tables = (described(name, getattr(module, name)) for name in module.__all__)
    return {name: found for table in tables for name, found in table.items()}


def flags_of(command):
    parser = cli._parser([command])._subparsers._group_actions[0].choices[command]
    return sorted(flag for action in parser._actions for flag in action.option_strings)
