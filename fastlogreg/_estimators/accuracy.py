"""The accuracy of a model, on rows in memory, in Dask's chunks or in a lazy table."""

__lazy_modules__ = ["sklearn.metrics"]

from typing import Any

import numpy as np
from sklearn.metrics import accuracy_score

from .._inputs.columns import read_labels, read_weights
from .._inputs.label_matrix import is_label_matrix, read_label_matrix, take_labels
from .._inputs.lazy_tables import collect_small_table, wrap_lazy_table
from .._inputs.source import is_dask


def compute_accuracy(model: Any, X: Any, rows: dict[str, Any]) -> float:
    """`rows` has y, sample_weight and offset."""
    if is_dask(X):
        import dask

        from .._inputs.chunk_alignment import align_chunks

        aligned, shared = align_chunks(X, rows), [dask.delayed([model], traverse=False)]
        tasks = [aligned.task(_count_correct, [i], shared)[0] for i in range(len(aligned.chunks))]
        correct, total = np.sum(dask.compute(*tasks), axis=0)
    elif (table := wrap_lazy_table(X)) and all(v is None or np.isscalar(v) for v in rows.values()):
        from .._inputs.batches import map_batches

        counts = map_batches(table, None, lambda batch: _count_correct(batch, rows, [model]), 1)
        correct, total = np.sum([(0, 0), *counts.map(tuple, ())], axis=0)
    else:
        X = collect_small_table(X, "score, unless its arguments name columns of X,")
        correct, total = _count_correct(X, rows, [model], is_chunk=False)
    if not total:
        raise ValueError(
            "score needs a row with a non-zero weight, but the weights are all zero or"
            " missing='drop' leaves no rows"
        )
    return float(correct / total)


def _count_correct(
    X: Any, rows: dict[str, Any], shared: list, is_chunk: bool = True
) -> tuple[float, float]:
    """Return the weight of the correctly predicted rows, and of all rows."""
    if is_chunk and not X.shape[0]:
        return 0.0, 0.0
    variables = shared[0]._create_variable_table(X, rows)
    if not variables.n_rows:
        return 0.0, 0.0
    rows = variables.rows
    predicted = shared[0].predict(variables, rows["offset"])
    if predicted.ndim == 2:  # a row is correct if all of its labels are
        if not is_label_matrix(rows["y"]):
            raise ValueError("This model was fitted to a label matrix, so y must be one too")
        labels = take_labels(read_label_matrix(rows["y"]), slice(None)).T
    else:
        labels = read_labels(rows["y"], len(predicted))
    weight = read_weights(rows["sample_weight"], len(predicted))
    if not (total := len(labels) if weight is None else weight.sum()):
        return 0.0, 0.0
    return accuracy_score(labels, predicted, normalize=False, sample_weight=weight), total
