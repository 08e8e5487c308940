"""A large L1 path is stored sparse."""

import pickle
import tracemalloc

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal

import fastlogreg as fl


@pytest.mark.parametrize("class_count", [2, 3])
def test_a_wide_path_is_small_until_coefs_is_read(class_count):
    rng = np.random.default_rng(0)
    narrow, y = sp.csr_array(rng.normal(size=(80, 5))), rng.integers(class_count, size=80)
    X = sp.hstack([narrow, sp.csr_array((80, 20_000))], format="csr")
    alphas = np.geomspace(8, 1, 80)
    tracemalloc.start()
    path = fl.logistic_path(X, y, alphas=alphas)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    path, expected = pickle.loads(pickle.dumps(path)), fl.logistic_path(narrow, y, alphas=alphas)
    stored = path.sparse_coefs
    assert peak < path.coefs.nbytes / 2
    assert_allclose(path.coefs[..., :5], expected.coefs, atol=2e-3)
    assert_allclose(path.intercepts, expected.intercepts, atol=2e-3)
    assert_array_equal(stored.toarray(), path.sparse_coefs.toarray())
