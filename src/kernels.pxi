# The compiled core. Each kernel works on one range of rows, without the GIL.

cimport cython
from cpython.exc cimport PyErr_CheckSignals
from cpython.pythread cimport (
    NOWAIT_LOCK, WAIT_LOCK, PyThread_acquire_lock, PyThread_allocate_lock, PyThread_release_lock,
    PyThread_start_new_thread, PyThread_type_lock,
)
from libc.float cimport DBL_MAX
from libc.math cimport (
    INFINITY, M_PI, NAN, copysign, cos, expm1, fabs, hypot, isfinite, log, log1p, log10, nextafter, sin, sqrt,
)
from libc.stdint cimport int32_t, int64_t, uint8_t, uint16_t, uint64_t
from libc.stdlib cimport atoi, free, getenv, malloc
from libc.string cimport memcmp, memcpy, memmove, memset
from scipy.linalg.cython_blas cimport blas_int, dsyrk
from scipy.linalg.cython_lapack cimport dpotrf, dpotri, dtpqrt

cdef object os, joblib
import os

import joblib

ctypedef Py_ssize_t idx

include "simd/vector.pxi"
include "memory.pxi"
include "costs.pxi"
include "threading/pool.pxi"
include "threading/thread_count.pxi"
include "threading/blas_limit.pxi"
include "threading/workers.pxi"
include "simd/elementary.pxi"
include "simd/product.pxi"
include "losses/losses.pxi"
include "matrix/dense.pxi"
include "matrix/sparse.pxi"
include "matrix/binned.pxi"
include "matrix/matrix.pxi"
include "matrix/block_iterator.pxi"
include "matrix/gram.pxi"
include "matrix/signed_gram.pxi"
include "matrix/products.pxi"
include "matrix/factorize.pxi"
include "matrix/scans.pxi"
include "matrix/binning.pxi"
include "matrix/column_sums.pxi"
include "matrix/groups.pxi"
include "solvers/linear_algebra.pxi"
include "losses/elementwise.pxi"
include "losses/predict.pxi"
include "losses/examples.pxi"
include "losses/evaluate.pxi"
include "losses/fast_path.pxi"
include "losses/hessian.pxi"
include "losses/dual.pxi"
include "losses/sampling.pxi"
include "losses/firth.pxi"
include "losses/likelihood.pxi"
include "losses/ordinal.pxi"
include "losses/conditional_bernoulli.pxi"
include "losses/conditional.pxi"
include "solvers/penalty.pxi"
include "solvers/duality_gap.pxi"
include "solvers/oracle.pxi"
include "solvers/likelihood_oracle.pxi"
include "solvers/minimize.pxi"
include "solvers/quadratic_model.pxi"
include "solvers/newton.pxi"
include "solvers/lbfgs.pxi"
include "solvers/diagonal.pxi"
include "solvers/coordinate_descent.pxi"
include "solvers/lasso_ties.pxi"
include "solvers/dual_ascent.pxi"
include "batch/oracles.pxi"
include "batch/solver.pxi"
include "batch/resamples.pxi"
include "batch/label_panel.pxi"

for _names in (Loss, Prediction, Totals, Status, Cost):
    globals().update({name: int(member) for name, member in _names.__members__.items()})
