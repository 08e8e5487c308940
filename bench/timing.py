"""Measures times, and compares solvers at equal accuracy."""

import math
import multiprocessing
import statistics
import time
from collections.abc import Callable, Sequence
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from typing import Any, NamedTuple

import numpy as np

COOLDOWN_SECONDS = 0.15  # for the previous solver's idle threads to stop spinning
MAX_GAP = 1e-6  # the accepted relative distance of an objective from the optimum
TOLERANCES = [10.0**-k for k in range(1, 13)]
STARTUP_SECONDS = 0.1  # added to each timeout, for page faults and thread creation after a fork

type Fit = Callable[[float], Any]  # from a tolerance to a solution
type Objective = Callable[[Any], Any]  # from a solution to one value, or one for each fit of a path


class Comparison(NamedTuple):
    own_seconds: float
    peer: str  # the fastest one
    peer_seconds: float
    is_lower_bound: bool  # every peer timed out or failed, and `peer_seconds` is the timeout
    own_gap: float

    @property
    def speedup(self) -> float:
        return self.peer_seconds / self.own_seconds

    def format_speedup(self) -> str:
        return f"{'>' * self.is_lower_bound}{self.speedup:.1f}x"


class PeerResult(NamedTuple):
    objective: Any  # of its last fit
    tol: float
    seconds: float  # infinite unless that fit is within MAX_GAP


def measure_seconds(call: Callable[[], Any], budget: float = 0.2) -> float:
    """Return the median time of `call`. It runs only once if it takes 10 times `budget` seconds."""
    time.sleep(COOLDOWN_SECONDS)
    times: list[float] = []
    while not times or sum(times[1:]) < budget > times[0] / 10:
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return statistics.median(times[1:] or times)


def compute_gap(objective: Any, optimum: Any) -> float:
    return float(np.max(objective / optimum - 1))


def compare_solvers(
    own_fit: Callable[..., Any], peers: dict[str, Fit], objective: Objective, max_timeout: float
) -> Comparison:
    """Time `own_fit()` against each peer at its loosest tolerance that is within MAX_GAP.

    The optimum is the least objective of all fits, including a tighter one of `own_fit` and one of
    the fastest peer. `max_timeout` limits a peer's fit, unless that is under 10 times our time.
    """
    own_seconds, own_objective = measure_seconds(own_fit), objective(own_fit())
    optimum = np.fmin(own_objective, objective(own_fit(tol=1e-10)))
    timeout = max(10 * own_seconds, min(200 * own_seconds + 0.5, max_timeout))
    while True:
        results: dict[str, PeerResult] = {}
        for name, fit in peers.items():
            peer_timeout = min([timeout, *(1.5 * result.seconds for result in results.values())])
            result = run_peer(name, fit, objective, optimum, peer_timeout, TOLERANCES)
            optimum = np.fmin(optimum, result.objective)
            if result.seconds < math.inf:
                results[name] = result
        if not results:
            own_gap = compute_gap(own_objective, optimum)
            return Comparison(own_seconds, "none", timeout, True, own_gap)
        name = min(results, key=lambda name: results[name].seconds)
        fastest = results[name]
        tighter = run_peer(name, peers[name], objective, None, timeout / 2, [fastest.tol / 100])
        optimum = np.fmin(optimum, tighter.objective)
        if compute_gap(fastest.objective, optimum) <= MAX_GAP:  # otherwise the optimum has moved
            own_gap = compute_gap(own_objective, optimum)
            return Comparison(own_seconds, name, fastest.seconds, False, own_gap)


def run_peer(
    name: str, fit: Fit, objective: Objective, optimum: Any, timeout: float,
    tolerances: Sequence[float],
) -> PeerResult:  # fmt: skip
    """Try `tolerances` in turn, and time the first that reaches `optimum`, unless that is None.

    The peer runs in a fork, so that it can be killed. This process must not have used OpenMP.
    """
    context = multiprocessing.get_context("fork")
    receiver, sender = context.Pipe(duplex=False)

    def run_fits() -> None:
        if name == "adelie":  # importing it pins the importing thread to one core
            import_module(name)
        for tol in tolerances:
            sender.send("started")
            try:
                solution = fit(tol)
            except Exception as error:  # a tighter tolerance would fail at the same iteration
                raise SystemExit(f"{name} raised {type(error).__name__} at tol={tol}") from None
            sender.send("finished")
            result = PeerResult(objective(solution), tol, math.inf)
            if optimum is not None and compute_gap(result.objective, optimum) <= MAX_GAP:
                result = result._replace(seconds=measure_seconds(partial(fit, tol)))
            sender.send(result)
            if result.seconds < math.inf:
                return

    process, result = context.Process(target=run_fits), PeerResult(math.inf, math.nan, math.inf)
    process.start()
    sender.close()
    try:
        for _ in tolerances:
            receiver.recv()
            if not receiver.poll(timeout + STARTUP_SECONDS):
                break
            receiver.recv()
            if (result := receiver.recv()).seconds < math.inf:
                break
    except EOFError:
        process.join(1)  # it failed, and is printing the cause
    finally:
        process.kill()
        process.join()
    return result


def run_in_subprocess(call: Callable[[], None]) -> None:
    process = multiprocessing.get_context("fork").Process(target=call)
    process.start()
    process.join()
    if process.exitcode:
        raise SystemExit(process.exitcode)


def is_installed(module: str) -> bool:
    return find_spec(module) is not None


def print_times(name: str, own_seconds: float, peers: dict[str, float], note: str = "") -> None:
    """Print our time, and the fastest of `peers` with our speed-up over it."""
    line = f"{name:44} {own_seconds * 1e3:10.3f} ms"
    if peers:
        best = min(peers, key=peers.__getitem__)
        line += f"  {best:28} {peers[best] * 1e3:10.3f} ms {peers[best] / own_seconds:7.1f}x"
    print(line, note, flush=True)


def print_comparison(name: str, comparison: Comparison) -> None:
    peer = "the peers' timeout" if comparison.is_lower_bound else comparison.peer
    note = f"NOT AT THE OPTIMUM: gap {comparison.own_gap:.0e}" * (comparison.own_gap > MAX_GAP)
    print_times(name, comparison.own_seconds, {peer: comparison.peer_seconds}, note)
