"""Runs the pytest-benchmark cases, prints their table, and draws their chart."""

import json
import subprocess
import sys
import tempfile
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path

from .charts import draw_speedups
from .timing import print_times

BENCH_DIRECTORY = Path(__file__).parent


def run_cases() -> dict[str, dict[str, float]]:
    with tempfile.TemporaryDirectory() as directory:
        results = Path(directory) / "results.json"
        options = [
            "-q",
            "--benchmark-max-time=0.1",
            "--benchmark-quiet",
            f"--benchmark-json={results}",
        ]
        subprocess.run(
            [sys.executable, "-m", "pytest", BENCH_DIRECTORY, *options],
            check=True,
            stdout=subprocess.DEVNULL,
        )
        times: dict[str, dict[str, float]] = defaultdict(dict)
        for case in json.loads(results.read_text())["benchmarks"]:
            times[case["group"]][case["extra_info"]["side"]] = case["stats"]["median"]
    return times


def draw_chart(times: dict[str, dict[str, float]]) -> None:
    speedups = {
        " ".join(case.split()[1:4]): f"{sides['reference'] / sides['fastlogreg']:.1f}x"
        for case, sides in times.items()
        if case.startswith("cost_and_gradient") and case.endswith("float64 C")
    }
    draw_speedups("hot_loop", speedups, "One cost and gradient, by the shape of X", "NumPy")


def main(is_selected: Callable[[str], bool]) -> None:
    times = run_cases()
    for case, sides in times.items():
        if is_selected(case):
            own_seconds = sides["fastlogreg"]
            reads = f"{own_seconds / sides['read']:5.1f} reads of X" if "read" in sides else ""
            print_times(case, own_seconds, {"NumPy or SciPy": sides["reference"]}, reads)
    draw_chart(times)
