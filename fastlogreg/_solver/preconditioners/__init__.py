"""Approximate inverses of a Hessian that is too large to form, for L-BFGS."""
