"""Compares default fits with the installed peers, and prints a Markdown table."""

import statistics
from collections.abc import Callable
from functools import partial

from fastlogreg import LogisticRegression

from .peers import import_peers, select_peers
from .problems import Problem
from .timing import MAX_GAP, Comparison, compare_solvers

MAX_TIMEOUT = 8.0  # seconds for one fit of a peer


def fit_fastlogreg(problem: Problem, **options: float) -> tuple:
    model = LogisticRegression(alpha=problem.alpha, l1_ratio=problem.l1_ratio, **options)
    model.fit(problem.X, problem.y, problem.weight)
    return model.coef_, model.intercept_


def compare_fits(problem: Problem) -> Comparison:
    return compare_solvers(
        partial(fit_fastlogreg, problem),
        {name: partial(fit, problem) for name, fit in select_peers(problem).items()},
        lambda solution: problem.compute_objective(*solution),
        MAX_TIMEOUT,
    )


def print_fit_table(workloads: dict[str, Callable[[], Problem]]) -> None:
    """Exit with an error if one of our fits is not within MAX_GAP of the optimum."""
    if not workloads:
        raise SystemExit("no workload's name contains any of these words")
    import_peers()
    print("\n| Workload | Shape | Time, ms | Fastest peer | Speed-up |\n|---|---|---|---|---|")
    results = {}
    for name, make_problem in workloads.items():
        problem = make_problem()
        results[name] = result = compare_fits(problem)
        milliseconds = result.own_seconds * 1e3
        time = f"{milliseconds:#.3g}" if milliseconds < 99.9 else f"{milliseconds:,.0f}"
        cells = [name, problem.format_shape(), time, result.peer, result.format_speedup()]
        print(f"| {' | '.join(cells)} |", flush=True)
    mean = statistics.geometric_mean(result.speedup for result in results.values())
    worst = min(results, key=lambda name: results[name].speedup)
    print(f"\nGeometric mean {mean:.1f}x; worst case {results[worst].format_speedup()} ({worst}).")
    if any(result.is_lower_bound for result in results.values()):
        print("A speed-up with > is a lower bound: no peer reached the optimum within its timeout.")
    if gaps := {name: r.own_gap for name, r in results.items() if not r.own_gap <= MAX_GAP}:
        raise SystemExit(f"the relative gap to the optimum exceeds {MAX_GAP}: {gaps}")
