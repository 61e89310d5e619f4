"""The process in which `runtime.py` measures resident memory. It needs Linux's /proc."""

import ctypes
import re
from pathlib import Path
from typing import Any

import onnxruntime as ort


def growth(
    model: bytes, config: dict[str, str], settings: dict[str, Any], feeds: dict[str, Any], runs: int
) -> list[int]:
    """Return, after each run, the most that the process has held above the loaded session."""
    options = ort.SessionOptions()
    options.log_severity_level = 4
    for name, value in settings.items():
        setattr(options, name, value)
    for entry in config.items():
        options.add_session_config_entry(*entry)
    session = ort.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    # Memory that loading has freed would hide the runs' first allocations.
    getattr(ctypes.CDLL(None), "malloc_trim", int)(0)
    Path("/proc/self/clear_refs").write_text("5")  # resets the high-water mark
    loaded, growths = _status("VmRSS") - _status("RssFile"), []
    for _ in range(runs):
        session.run(None, feeds)
        # Pages of files are left out: they are weights that a run is the first to touch.
        growths.append(max(_status("VmHWM") - _status("RssFile") - loaded, 0))
    return growths


def _status(field: str) -> int:
    (kibibytes,) = re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())
    return 1024 * int(kibibytes)
