"""The same model on bootstrap resamples, each of which is a weight for each row."""

from typing import Any

import numpy as np

from ..._inputs import parameters
from ..._inputs.columns import read_weights
from ..._inputs.in_memory import read_in_memory
from ..._inputs.resamples import Resampler
from ..._reports.batches import Bootstrap
from .driver import Fits, run_batch, run_on_one_thread
from .keys import encode_keys, selects_columns, split_key_column
from .penalized import solve_on_rows
from .shared import SharedData


def fit_bootstrap(
    estimator: Any,
    X: Any,
    y: Any = None,
    n_resamples: int = 1000,
    clusters: Any = None,
    random_state: Any = None,
    *,
    level: float | None = None,
    n_jobs: int | None = None,
    verbose: int | None = None,
    **fit_params: Any,
) -> Bootstrap:
    """Fit a copy of `estimator` to each of `n_resamples` bootstrap resamples of the rows.

    A resample that cannot be fitted is NaN, and one warning names all such resamples.

    Parameters
    ----------
    estimator : LogisticRegression, LogisticRegressionCV or Logit
        It is not changed.
    X, y, **fit_params
        As in its `fit`.
    n_resamples : int
        The number of resamples.
    clusters : array or str, optional
        Each row's cluster, or the name of a column. Whole clusters are then resampled.
    random_state : int, optional
        Seeds the resamples. None is a fixed seed.
    level : float, optional
        The coverage of the intervals. None takes a `Logit`'s, or else 0.95.
    n_jobs, verbose : int, optional
        The threads, and 1 for a progress bar. None takes the estimator's.
    """
    level = getattr(estimator, "level", 0.95) if level is None else level
    level = parameters.check_real("level", level, 1e-6, 1 - 1e-12)
    batch = ResampleBatch(
        "fit_bootstrap", estimator, X, {"y": y} | fit_params, n_resamples, clusters, random_state,
        n_jobs, verbose,
    )  # fmt: skip
    if batch.shared.options.get("bins") is not None:
        raise ValueError(
            "fit_bootstrap does not support bins, since each resample would have its own knots"
        )
    batch.run()
    fits, model = batch.fits, batch.model
    fits.warn("resamples", range(n_resamples))
    outputs = 0 if fits.coef.shape[1] == 1 else slice(None)
    return Bootstrap(
        batch.shared.terms, model.classes_, model.coef_[outputs], fits.coef[:, outputs],
        fits.intercept[:, outputs], fits.converged, level, batch.resampler,
    )  # fmt: skip


class ResampleBatch:
    def __init__(
        self,
        caller: str,
        estimator: Any,
        X: Any,
        rows: dict[str, Any],
        count: int,
        clusters: Any,
        random_state: Any,
        n_jobs: int | None,
        verbose: int | None,
    ) -> None:
        count = parameters.check_integer("n_resamples", count, 1)
        if rows.get("strata") is not None:
            raise ValueError(f"{caller} does not support strata")
        X = read_in_memory(X, caller)
        X, clusters = split_key_column(X, "clusters", clusters, selects_columns(estimator))
        if hasattr(estimator, "cov_type"):  # only the coefficients are used
            options = estimator.get_params() | {"cov_type": "nonrobust", "intervals": "wald"}
            estimator = type(estimator)(**options)
        self.shared = shared = SharedData(caller, estimator, X, rows, n_jobs, verbose)
        self.fits = Fits(count, shared.data.n_outputs, len(shared.terms), 3)
        self.weight = self._read_source_weight()
        self.resampler = self._create_resampler(clusters, parameters.derive_seed(random_state))
        self.solver, self.data = shared.create_solver(shared.data.n_rows)
        self.models: dict[int, Any] | None = None  # a dict keeps the estimators that were fitted

    def _read_source_weight(self) -> np.ndarray:
        """Return `sample_weight` for all rows of X, with zeros for those that are dropped."""
        shared = self.shared
        given, weight = shared.training.rows["sample_weight"], np.zeros(shared.row_count)
        kept = slice(None) if shared.is_kept is None else shared.is_kept
        weight[kept] = 1 if given is None else read_weights(given, shared.data.n_rows)
        return weight

    def _create_resampler(self, clusters: Any, seed: int) -> Resampler:
        shared, is_active = self.shared, self.weight > 0
        if shared.data.weight is not None:
            is_active[slice(None) if shared.is_kept is None else shared.is_kept] = (
                shared.data.weight > 0
            )
        if clusters is not None:
            codes = encode_keys("clusters", clusters, shared.row_count, shared.is_kept is not None)[
                1
            ]
            if (codes[is_active] < 0).any():
                row = ((codes < 0) & is_active).argmax()
                raise ValueError(f"clusters has a missing value in row {row}")
            return Resampler.from_clusters(seed, codes, is_active)
        if shared.options.get("weight_type") == "frequency" and (self.weight[is_active] != 1).any():
            return Resampler.from_frequencies(seed, self.weight * is_active)
        return Resampler.from_rows(seed, is_active)

    def draw_weights(self, first: int, count: int, weight: np.ndarray | None) -> np.ndarray:
        """Return [resample, row] for the rows of the data set whose own `weight` is given."""
        factors = self.resampler.draw(first, count)
        if self.shared.is_kept is not None:
            factors = factors.compress(self.shared.is_kept, axis=1)
        return factors if weight is None else np.multiply(factors, weight, out=factors)

    def run(self) -> None:
        """Fit all rows, as `model`, and then the resamples."""
        shared = self.shared
        self.model = run_on_one_thread(lambda: shared.create_model().fit(shared.X, **shared.rows))
        self.start = None
        if self.model.converged_ and self.data.class_weights.all():
            self.start = self.data.to_theta(*self.model._get_coefficients())
        costs = shared.estimate_costs(np.full(len(self.fits.converged), self.data.n_rows))
        is_chunked = self.solver is not None and costs[0] <= shared.max_compiled_cost
        options = shared.n_jobs, shared.verbose
        run_batch(self.fits, costs, is_chunked, self._solve_chunk, self._solve_one, *options)

    def _solve_chunk(self, indices: np.ndarray) -> None:
        assert self.solver is not None
        weights = self.draw_weights(indices[0], len(indices), self.data.weight)
        result = self.solver.solve(self.data, weights=weights, start=self.start)
        self.fits.store_chunk(indices, result)

    def _solve_one(self, index: int) -> None:
        shared, problem, penalty = self.shared, self.shared.problem, self.shared.penalty
        # In an unpenalized column, the levels that a resample has decide the baseline.
        is_penalized = problem and penalty and penalty[0] and not problem.has_unpenalized_columns
        if problem and penalty and is_penalized and shared.has_fixed_terms:
            rows = shared.data.replace(weight=self.draw_weights(index, 1, shared.data.weight)[0])
            solve_on_rows(self.fits, index, problem, rows, penalty, self.start)
            return
        model = self._fit_model(self.resampler.draw(index, 1)[0] * self.weight)
        shared.store_model(self.fits, index, model)
        if shared.is_logit and self.fits.coef.shape[1] == 1:
            errors = model.summary().std_err[None, int(model._has_intercept) :]
            is_undefined = np.isnan(shared.align_terms(model, errors, np.nan))
            self.fits.coef[index][is_undefined & (self.fits.coef[index] == 0)] = np.nan  # redundant
        if self.models is not None:
            self.models[index] = model

    def _fit_model(self, weight: np.ndarray) -> Any:
        shared, model = self.shared, self.shared.create_model()
        if shared.is_logit:
            model.weight_type = "frequency"
        name = shared.rows["sample_weight"]
        X = split_key_column(shared.X, "sample_weight", name, selects_columns(model))[0]
        return model.fit(X, **shared.rows | {"sample_weight": weight})
