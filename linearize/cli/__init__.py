"""The command line: one module per command, and the only code that prints."""

import argparse
import importlib
import io
import os
import sys
import warnings
from collections.abc import Sequence
from typing import Any

from linearize import __version__
from linearize.errors import LinearizeError

# Each is a module here with `configure(parser)` and `run(args) -> status`, imported when named.
COMMANDS = {
    "order": "find the order with the lowest peak memory",
    "dot": "draw the graph with each step's memory",
    "convert": "write a graph, or a model's graph, in another format",
    "report": "write a page that shows where the memory goes",
    "bench": "compare the methods and other schedulers on some graphs",
    "optimize": "rewrite a model so that its runtime takes less memory",
    "arena": "give each tensor an address in the smallest block",
    "fit": "meet a memory budget, or find the lowest one, for the least extra work",
    "what-fits": "find the largest batch or length on which a language model trains",
}


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command. The status is 0, 1 for a goal that was missed, or 2 for bad input."""
    argv = sys.argv[1:] if argv is None else list(argv)
    args = _parser(argv).parse_args(argv)
    if isinstance(sys.stdout, io.TextIOWrapper):  # an op may have any name, in any locale
        sys.stdout.reconfigure(errors="backslashreplace")
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")  # TensorFlow logs on import
    try:
        with warnings.catch_warnings():
            warnings.showwarning = _show_warning
            status = args.run(args)
        sys.stdout.flush()
        return status
    except BrokenPipeError:  # the reader, such as `head`, has had enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except KeyboardInterrupt:
        return _fail("interrupted", 130)
    except LinearizeError as error:
        return _fail(str(error))
    except OSError as error:
        return _fail(f"{error.filename}: {error.strerror}" if error.filename else str(error))
    except MemoryError:
        return _fail("out of memory")


def _parser(argv: Sequence[str]) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="linearize",
        description="Order a computation graph for the lowest peak memory, with a proof.",
    )
    parser.add_argument("--version", action="version", version=f"linearize {__version__}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for name, summary in COMMANDS.items():
        command = commands.add_parser(name, help=summary, description=f"{summary.capitalize()}.")
        if name in argv[:1]:
            module = importlib.import_module(f"linearize.cli.{name.replace('-', '_')}")
            module.configure(command)
            command.set_defaults(run=module.run)
    return parser


def _show_warning(message: Warning | str, *_: Any, **__: Any) -> None:
    print(f"linearize: warning: {message}", file=sys.stderr)


def _fail(message: str, status: int = 2) -> int:
    print(f"linearize: error: {message}", file=sys.stderr)
    return status
