"""Sum up the CSV of `linearize bench` by scheduler: python -m benchmarks.compare FILE.csv"""

import argparse
import csv
from collections.abc import Iterator
from pathlib import Path
from statistics import geometric_mean

_LARGE = 2000  # ops; on smaller graphs every scheduler is quick enough
_OURS = "fast", "auto"

Row = dict[str, str]


def report(graphs: list[dict[str, Row]]) -> Iterator[str]:
    """Yield a Markdown table, from each graph's rows by method."""
    for runs in graphs:
        others = (row for method, row in runs.items() if method not in _OURS)
        runs["best peer"] = min(others, key=lambda row: int(row["peak"]))
    yield (
        "| scheduler | peak / auto's | wins | losses | peak / best peer's, worst | peak / bound "
        f"| at the bound | seconds | seconds, {_LARGE:,}+ ops |\n|---|{'--:|' * 8}"
    )
    for method in dict.fromkeys(method for runs in graphs for method in runs):
        done = [runs for runs in graphs if method in runs]
        rows = [runs[method] for runs in done]
        to_auto = [_ratio(runs[method], runs["auto"]) for runs in done]
        cells = (
            method if len(done) == len(graphs) else f"{method}, on {len(done)} graphs",
            f"{geometric_mean(to_auto):.3f}",
            sum(ratio < 1 for ratio in to_auto),
            sum(ratio > 1 for ratio in to_auto),
            f"{max(_ratio(runs[method], runs['best peer']) for runs in done):.2f}",
            f"{geometric_mean(float(row['ratio']) for row in rows):.3f}",
            sum(row["peak"] == row["lower_bound"] for row in rows),
            f"{sum(float(row['seconds']) for row in rows):.2f}",
            f"{sum(float(row['seconds']) for row in rows if int(row['ops']) >= _LARGE):.2f}",
        )
        yield f"| {' | '.join(map(str, cells))} |"


def _ratio(row: Row, other: Row) -> float:
    return max(int(row["peak"]), 1) / max(int(other["peak"]), 1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path, metavar="FILE.csv")
    parser.add_argument("--only", nargs="+", default=[""], metavar="PREFIX", help="of graph names")
    args = parser.parse_args()
    graphs: dict[str, dict[str, Row]] = {}
    for row in csv.DictReader(args.results.read_text().splitlines()):
        if row["graph"].startswith(tuple(args.only)):
            graphs.setdefault(row["graph"], {})[row["method"]] = row
    print("\n".join(report(list(graphs.values()))))


if __name__ == "__main__":
    main()
