"""Standard errors, tests and intervals of an unpenalised fit.

Coefficient vectors are ordered class by class, without the baseline class. Within a class the
intercept comes first, and is the one at the data's `center`.
"""
