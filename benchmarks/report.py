"""How long a report takes to write, to open in Chromium and to answer a picked step.

python -m benchmarks.report [OPS ...]
"""

import argparse
import os
import shutil
import statistics
import tempfile
import time
from pathlib import Path

from playwright.sync_api import Browser, sync_playwright

import linearize
from linearize import examples

_PICKS = 9
# From the start of the navigation until the first frame after the script has run.
_PAINTED = """() => new Promise(
    (done) => requestAnimationFrame(() => setTimeout(() => done(performance.now()))))"""
# From the input event until the browser has painted the frame after it.
_PICK = """async (step) => {
    const input = document.getElementById("step"), began = performance.now();
    input.value = step;
    input.dispatchEvent(new Event("input"));
    await new Promise((done) => requestAnimationFrame(() => setTimeout(done)));
    return performance.now() - began;
}"""


def measure(browser: Browser, ops: int, path: Path) -> str:
    """Return a table's row for a training step of about `ops` ops."""
    result = linearize.schedule(examples.training_step(ops))
    began = time.perf_counter()
    linearize.write_report(result, path, time_limit=0)
    writing = time.perf_counter() - began

    page = browser.new_page(offline=True)
    page.goto(path.as_uri())
    opening, count = page.evaluate(_PAINTED), len(result.order)
    picks = [page.evaluate(_PICK, count * at // (_PICKS + 1)) for at in range(1, _PICKS + 1)]
    page.close()
    size, pick = path.stat().st_size / 1000, statistics.median(picks)
    return f"| {count:,} | {writing:.1f} s | {size:,.0f} kB | {opening:.0f} ms | {pick:.0f} ms |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("ops", nargs="*", type=int, default=[31, 10_000, 100_000])
    sizes = parser.parse_args().ops
    chromium = os.environ.get("CHROMIUM") or shutil.which("chromium")
    with sync_playwright() as driver, tempfile.TemporaryDirectory() as folder:
        browser, path = driver.chromium.launch(executable_path=chromium), Path(folder, "r.html")
        measure(browser, 20, path)  # imports, and the browser's first page
        print("| ops | writing | file | page shown | picking a step |\n" + "|---" * 5 + "|")
        for ops in sizes:
            print(measure(browser, ops, path), flush=True)


if __name__ == "__main__":
    main()
