"""Running a runtime in a process of its own, where it can be measured and may crash.

The child runs this file, which imports nothing from the package, so that it starts quickly.
"""

import os
import pickle
import runpy
import subprocess
import sys
from pathlib import Path
from typing import Any


class ChildError(Exception):
    """The script failed. The message is the first line that it logged."""


def call(script: Path, function: str, *arguments: Any) -> tuple[Any, str]:
    """Return the result of a function in a script, and all that the process has logged."""
    process = subprocess.run(
        [sys.executable, "-c", f"import runpy; runpy.run_path({__file__!r}, run_name='__main__')"],
        input=pickle.dumps((str(script), function, arguments)),
        capture_output=True,
        check=False,
    )
    log = process.stderr.decode(errors="replace")
    if process.returncode:
        lines = [line for line in log.splitlines() if line.strip() and line[:5] != "INFO:"]
        raise ChildError(
            lines[0].strip() if lines else f"it ended with status {process.returncode}"
        )
    return pickle.loads(process.stdout), log


def _main() -> None:
    del sys.path[0]  # the user's folder, where a file may have the name of a module
    script, function, arguments = pickle.load(sys.stdin.buffer)
    with os.fdopen(os.dup(1), "wb") as results:
        os.dup2(2, 1)  # what the runtime prints must not get among the results
        try:
            pickle.dump(runpy.run_path(script)[function](*arguments), results)
        except Exception as error:
            sys.exit(" ".join(str(error).split()) or type(error).__name__)


if __name__ == "__main__":
    _main()
