"""Type II tests: each group of terms is tested in the model without the groups that contain it."""

import math
from collections.abc import Callable
from functools import cache

import numpy as np

from .._data.abstract_dataset import AbstractDataset
from .._data.dataset import Dataset
from .._diagnosis.free import UnpenalizedColumns
from .._objective.penalties import build_penalty
from .._solver.minimize import FULL_PRECISION, Solver, SolverSettings
from .distribution import HypothesisTest, SamplingDistribution
from .firth import TEST_TOLERANCE, FirthObjective
from .fit_statistics import drop_all_columns

# From a set of terms, to the test that all are zero. Its statistic and df may have any origin.
type JointTest = Callable[[frozenset[int]], HypothesisTest]


def compute_type_two_tests(
    groups: list[tuple[frozenset[int], frozenset]],
    test_jointly: JointTest,
    distribution: SamplingDistribution,
) -> list[HypothesisTest]:
    """`groups` has the terms and the factors of each group."""
    test_jointly, tests = cache(test_jointly), []
    for terms, factors in groups:
        relatives = frozenset().union(*(other for other, outer in groups if factors < outer))
        joint, given = test_jointly(terms | relatives), test_jointly(relatives)
        df = joint.df - given.df
        # A Wald statistic is NaN if no combination of the relatives is estimable.
        statistic = joint.statistic - float(np.nan_to_num(given.statistic))
        failure = joint.failure if df else "the other terms determine every column of the term"
        if failure is None:
            statistic = max(statistic, 0.0)
            tests.append(HypothesisTest(statistic, df, distribution.compute_p_value(statistic, df)))
        else:
            tests.append(HypothesisTest(math.nan, df, math.nan, failure))
    return tests


def create_likelihood_test(data: AbstractDataset) -> JointTest:
    """The rank is found again in each reduced model, where a redundant column may be needed."""

    def test_jointly(terms: frozenset[int]) -> HypothesisTest:
        columns = np.delete(np.arange(data.n_columns), list(terms))
        reduced = data
        if not len(columns):
            reduced = data.transform_partitions(drop_all_columns)
        elif terms:
            reduced = data.transform_partitions(Dataset.take_columns, columns)
        free = UnpenalizedColumns(reduced, build_penalty(reduced, 0.0))
        loss = Solver(reduced, SolverSettings(FULL_PRECISION)).minimize(free.pin(free.penalty)).loss
        rank = len(free.columns) * (len(data.class_weights) - 1)
        return HypothesisTest(2 * loss, -rank, math.nan)

    return test_jointly


def create_firth_test(data: AbstractDataset, theta: np.ndarray) -> JointTest:
    """A reduced model keeps the penalty of the full one, whose estimate is `theta`."""
    fixed = np.arange(data.n_columns + data.intercept, data.n_parameters)
    objective, identity = FirthObjective(data, fixed), np.eye(data.n_parameters)

    def test_jointly(terms: frozenset[int]) -> HypothesisTest:
        start = data.compute_null_theta() if terms else theta
        point = objective.minimize(start, identity[sorted(terms)], TEST_TOLERANCE)[0]
        return HypothesisTest(2 * point.value, len(terms), math.nan)

    return test_jointly
