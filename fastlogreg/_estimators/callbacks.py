"""What observes a fit's iterations: `verbose`, and scikit-learn's callbacks."""

from collections.abc import Callable
from copy import copy
from functools import partial
from itertools import count
from typing import Any

import numpy as np
from sklearn.utils.metadata_routing import _routing_enabled, process_routing

from .._solver.minimize import Result
from .problem import Problem, create_result

type Observer = Callable[[np.ndarray, float], None]


class _StopRequestedError(Exception):
    """A callback asked to stop the fit at this result."""

    def __init__(self, result: Result) -> None:
        self.result = result


def observe_iterations(problem: Problem, observer: Observer | None = None) -> None:
    """Install the solver's hook, which gets theta and the objective after each iteration."""

    iterations = count(1)

    def report(theta: np.ndarray, value: float) -> None:
        if problem.verbose:
            cost = value / problem.data.total_weight
            print(f"iteration {next(iterations):4d}   cost {cost:.10f}", flush=True)
        if observer is not None:
            observer(theta, value)

    problem.settings.report = report


class CallbackRunner:
    """Reports a fit as a task, with a subtask for each iteration.

    As in scikit-learn, the last subtask is empty: it begins before the solver decides to stop.
    """

    def __init__(
        self, estimator: Any, problem: Problem, X: Any, y: Any, sample_weight: Any, params: dict
    ) -> None:
        self.estimator, self.problem = estimator, problem
        self.arguments = {"estimator": estimator, "X": X, "y": y}
        self.values: list[float] = []
        if _routing_enabled():
            routed = process_routing(estimator, "fit", sample_weight=sample_weight, **params)
            self.metadata = routed["callback"]
        else:
            self.metadata = estimator._get_manual_callback_params(sample_weight)
        self.fit_task = estimator._init_callback_context(max_subtasks=None)

    def run(self, solve: Callable[[], Result]) -> Result:
        self._call_hook(self.fit_task, "on_fit_task_begin", None)
        self._begin_iteration(None)
        observe_iterations(self.problem, self._end_iteration)
        try:
            result = solve()
        except _StopRequestedError as stop:
            return stop.result
        self.iteration_task.call_on_fit_task_end(estimator=self.estimator)
        return result

    def end_fit(self) -> None:
        """Call this once the estimator holds the result."""
        self._call_hook(self.fit_task, "on_fit_task_end", {})

    def _begin_iteration(self, attributes: Any) -> None:
        self.iteration_task = self.fit_task.subcontext(task_name="iteration")
        self._call_hook(self.iteration_task, "on_fit_task_begin", attributes)

    def _end_iteration(self, theta: np.ndarray, value: float) -> None:
        self.values.append(value)
        result = create_result(theta.copy(), self.values.copy(), converged=False)
        attributes = partial(self._build_fitted_attributes, result)  # only if a callback asks
        if self._call_hook(self.iteration_task, "on_fit_task_end", attributes):
            raise _StopRequestedError(result)
        self._begin_iteration(attributes)

    def _build_fitted_attributes(self, result: Result) -> dict[str, Any]:
        model = copy(self.estimator)
        model._set_fitted(self.problem.training, result, class_mask=self.problem.class_mask)
        return vars(model)

    def _call_hook(self, task: Any, hook: str, attributes: Any) -> Any:
        return getattr(task, f"call_{hook}")(
            **self.arguments, metadata=self.metadata[hook], reconstruction_attributes=attributes
        )
