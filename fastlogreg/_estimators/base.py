"""What every fitted model has: coefficients, names, predictions and a pickle format."""

__lazy_modules__ = ["fastlogreg._export.records"]

import sys
from copy import copy
from inspect import signature
from numbers import Integral
from os import PathLike
from typing import Any, Self, cast

import numpy as np
import scipy.sparse as sp
from sklearn import get_config
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.exceptions import NotFittedError

from .._data.design_matrix import DesignMatrix
from .._data.products import compute_column_means
from .._export.records import predict_records
from .._export.scikit_learn import to_sklearn
from .._inputs import parameters
from .._inputs.class_weights import expand_coefficients
from .._inputs.columns import check_index_alignment, factorize_values, read_labels, read_offset
from .._inputs.formula_schema import FormulaSchema
from .._inputs.lazy_tables import collect_small_table, get_column_names
from .._inputs.schema import InputTable, Schema, format_names
from .._inputs.source import is_dask, is_lazy, predict_lazily
from .._inputs.training import TrainingData, create_cell_error
from .._inputs.variables import VariableTable, check_rows_remain
from .._kernels import core
from .._textbook.elementwise import log_sigmoid, sigmoid
from .accuracy import compute_accuracy
from .compatibility import is_default_l1_ratio
from .contributions import Contributions, predict_contributions
from .storage import get_model_classes

PICKLE_FORMAT = 2
_SELECTOR_MODULE = "sklearn.feature_selection._base"


class LinearClassifier(ClassifierMixin, BaseEstimator):
    intercept_: np.ndarray
    classes_: np.ndarray
    n_iter_: np.ndarray
    # The defaults of a model with coefficients set by hand, or from pickle format 1.
    _column_options: tuple = ()  # the fields of Schema after `levels`
    _formula: tuple | None = None
    _missing = "raise"
    _row_columns: dict | None = None
    _is_multilabel = False  # whether each row of `coef_` is the binary model of one label
    _term_means: np.ndarray | None = None  # of the training rows

    @property
    def _refuses_new_levels(self) -> bool:
        return vars(self).get("handle_unknown") == "error"

    def _set_fitted(
        self,
        training: TrainingData,
        result: Any,
        *,
        class_mask: np.ndarray | None = None,
    ) -> None:
        """Store a fit. Call it last, so that a failed fit leaves the model unchanged.

        `result` has the solver's `theta`, `values`, `converged` and `relative_gap`, which is
        None for a fit that has no duality gap. `training` has all classes,
        and the dataset that was solved; `class_mask` is that of `drop_empty_classes`.
        """
        self._term_means = compute_column_means(training.population or training.data)
        data, self.classes_, schema = training.data, training.classes, training.schema
        coef, self.intercept_ = expand_coefficients(*data.to_coefficients(result.theta), class_mask)
        self.__dict__["coef_"] = coef.T  # the kernels read it by columns, with no copy
        self.costs_ = np.array(result.values) / data.total_weight
        self.n_iter_ = np.array([len(result.values)], np.int32)
        self.converged_ = result.converged
        if result.relative_gap is None:
            self.__dict__.pop("relative_gap_", None)
        else:
            self.relative_gap_ = result.relative_gap
        self._formula = None
        self.__dict__.pop("_is_multilabel", None)
        if type(schema) is FormulaSchema:
            self._formula, schema = schema.to_state(), schema.variables
        self.n_features_in_, self.n_dropped_ = schema.n_features, training.n_dropped
        self._missing, self._row_columns = training.missing, training.row_columns
        self._column_options = schema[3:]
        self._columns = (schema.names, schema.levels)
        self._needs_offset = data.has_offset
        if schema.names is not None and all(isinstance(name, str) for name in schema.names):
            self.feature_names_in_ = np.array(schema.names, dtype=object)
        else:
            self.__dict__.pop("feature_names_in_", None)

    @property
    def coef_(self) -> np.ndarray:
        """One row for two classes, else one for each class; one column for each of `terms_`."""
        state = vars(self)
        if "coef_" not in state:
            raise NotFittedError(f"This {type(self).__name__} is not fitted yet. Call fit first.")
        # RFE and SelectFromModel pair coef_ with the columns of X without a check, and have no
        # hook to prevent it. Only where coef_ is absent do they use feature_importances_.
        if sys._getframe(1).f_globals.get("__name__") == _SELECTOR_MODULE and (
            self._formula or self._schema.has_term_groups
        ):
            raise AttributeError(
                "coef_ has a value for each level or segment of a column, but feature selection"
                " needs one for each column: use feature_importances_ as the importance_getter"
            )
        return state["coef_"]

    @coef_.setter
    def coef_(self, value: Any) -> None:
        self.__dict__["coef_"] = value

    @coef_.deleter
    def coef_(self) -> None:
        del self.__dict__["coef_"]

    @property
    def feature_importances_(self) -> np.ndarray:
        """With categories or bins, the Euclidean norm of the coefficients of each column of X."""
        schema = self._schema
        if self._formula:
            raise AttributeError("A model with a formula has no feature_importances_")
        if not schema.has_term_groups:
            raise AttributeError("Only a model with categories or bins has feature_importances_")
        columns = np.arange(schema.n_features).repeat(schema.get_term_counts())
        squares = np.square(self._get_coefficients()[0]).sum(axis=1)
        return np.sqrt(np.bincount(columns, squares, schema.n_features))

    @property
    def _schema(self) -> Schema:
        state = vars(self)
        if "coef_" not in state:
            raise NotFittedError(f"This {type(self).__name__} is not fitted yet. Call fit first.")
        if "_columns" not in state:  # the coefficients were set by hand
            return Schema(np.shape(self.coef_)[-1], None, {})
        schema = Schema(self.n_features_in_, *self._columns, *self._column_options)
        if self._formula is None:
            return schema
        return cast(Schema, FormulaSchema.from_state(schema, self._formula))  # the same interface

    @property
    def levels_(self) -> dict[Any, list]:
        """The levels of each category column, with any baseline first. None is a missing value."""
        variables = self._schema.get_variables()
        return {name: levels for name, levels in variables.items() if levels is not None}

    @property
    def knots_(self) -> dict[Any, np.ndarray]:
        """The knots of each binned column, in increasing order."""
        schema = self._schema.variables
        return {schema.get_name(j): knots.copy() for j, knots in schema.get_knots().items()}

    @property
    def terms_(self) -> np.ndarray:
        """One name for each column of `coef_`, such as "age", "job[clerk]" or "x0"."""
        return self._schema.get_terms()

    def _read_variables(self, X: Any, **rows: Any) -> VariableTable:
        """The data of a call that takes `fit`'s arguments again, under the `missing` rule.

        A `y` or `offset` of None is read from the column that `fit` used, if X has it.
        """
        if is_dask(X):
            raise TypeError("X must be in memory here: pass a sample of its rows")
        variables = self._create_variable_table(collect_small_table(X, "This method"), rows)
        check_rows_remain(variables.table, variables.is_kept)
        return variables

    def _create_variable_table(self, X: Any, rows: dict[str, Any]) -> VariableTable:
        options = type(self).__name__, self._refuses_new_levels, self._missing
        return VariableTable(X, rows, self._schema, *options, self._row_columns or {})

    def _read(self, X: Any, offset: Any) -> tuple[DesignMatrix, np.ndarray | None]:
        """`X` may be a VariableTable."""
        if type(X) is VariableTable:
            design = X.build_design_matrix()
        else:
            design = self._schema.build_design_matrix(
                InputTable(X), type(self).__name__, self._refuses_new_levels
            )
        self._check_offset(offset)
        if offset is None:
            return design, None
        check_index_alignment(X, offset=offset)
        if self._is_multilabel and np.ndim(offset) == 1:  # one offset for all labels
            offset = np.asarray(offset)[:, None].repeat(len(self.classes_), axis=1)
        return design, read_offset(offset, design.n_rows, len(self._get_coefficients()[1]))

    def _check_offset(self, offset: Any) -> None:
        if offset is None and vars(self).get("_needs_offset"):
            raise ValueError(
                "This model was fitted with an offset, so it needs one to predict."
                " Pass offset=0 if none is meant."
            )

    def _get_coefficients(self) -> tuple[np.ndarray, np.ndarray]:
        """Return contiguous coef[term, output] and intercepts, from any form that a user set."""
        coef, intercept = vars(self)["coef_"], self.intercept_
        if type(coef) is not np.ndarray or coef.ndim != 2:
            coef = np.atleast_2d(coef.toarray() if sp.issparse(coef) else np.asarray(coef))
        intercept = np.ascontiguousarray(intercept, np.float64)
        if intercept.shape != coef.shape[:1]:
            if intercept.size not in (1, len(coef)):
                raise ValueError(
                    f"intercept_ has {intercept.size} values, but coef_ has {len(coef)} rows"
                )
            intercept = np.full(len(coef), intercept.ravel())
        return np.ascontiguousarray(coef.T, np.float64), intercept

    def _get_threshold(self) -> float:
        class_count = 2 if self._is_multilabel else len(self.classes_)
        return check_threshold(vars(self).get("threshold", 0.5), class_count)

    def _predict(self, X: Any, offset: Any, kind: int) -> np.ndarray:
        is_eligible = offset is None and type(X) is not np.ndarray
        if is_eligible and (result := predict_records(self, X, kind)) is not None:
            return result
        if type(X) is not VariableTable:
            names_offset = offset is None and "offset" in (self._row_columns or ())
            if not (self._missing == "drop" or names_offset or isinstance(offset, str)):
                return self._predict_rows(X, offset, kind)
            X = self._create_variable_table(X, {"offset": offset})
            if X.is_kept is not None:
                n_outputs = len(self._get_coefficients()[1])
                width = n_outputs if kind == core.SCORES else max(n_outputs, 2)
                result = np.full((len(X.is_kept), width), np.nan)
                if X.n_rows:
                    result[X.is_kept] = self._predict_rows(X, X.rows["offset"], kind)
                return result
        return self._predict_rows(X, X.rows["offset"], kind)

    def _predict_rows(self, X: Any, offset: Any, kind: int) -> np.ndarray:
        if self._is_multilabel and kind != core.SCORES:
            link = sigmoid if kind == core.PROBABILITIES else log_sigmoid
            return link(self._predict_rows(X, offset, core.SCORES))
        design, offset = self._read(X, offset)
        coef, intercept = self._get_coefficients()
        if len(coef) != design.n_columns:
            raise ValueError(f"coef_ has {len(coef)} columns, but X has {design.n_columns} terms")
        result, is_finite = design.predict(coef, intercept, offset, kind, vars(self).get("n_jobs"))
        if not is_finite:
            cell = design.find_invalid_cell(np.inf)
            if cell is not None:
                raise create_cell_error(cell, self._schema)
            if np.isnan(result).any():
                raise ValueError("The scores overflow: X holds values too large for this model")
        return result

    def _predict_lazily(self, method: str, X: Any, offset: Any) -> Any:
        snapshot = copy(self)  # a later fit must not change the lazy result
        column_count = None if self._formula else snapshot._schema.n_features
        if offset is None and (key := (self._row_columns or {}).get("offset")):
            offset = key[0] if key[0] in get_column_names(X) else None
        self._check_offset(offset)
        class_count = len(self.classes_)
        shape: tuple[int, ...] = (class_count,)
        is_vector = method == "predict" or (method == "decision_function" and class_count == 2)
        if is_vector and not self._is_multilabel:
            shape = ()
        dtype = self.classes_.dtype if method == "predict" else np.dtype(np.float64)
        return predict_lazily(
            getattr(snapshot, method), X, offset, column_count, np.empty((0, *shape), dtype)
        )

    def decision_function(self, X: Any, offset: Any = None) -> np.ndarray:
        """The scores: the event's log odds for two classes, else one column for each class."""
        if is_lazy(X):
            return self._predict_lazily("decision_function", X, offset)
        scores = self._predict(X, offset, core.SCORES)
        return scores[:, 0] if scores.shape[1] == 1 else scores

    def predict_proba(self, X: Any, offset: Any = None) -> np.ndarray:
        """Each class's probability, in the order of `classes_`. Small ones keep their precision."""
        if is_lazy(X):
            return self._predict_lazily("predict_proba", X, offset)
        return self._predict(X, offset, core.PROBABILITIES)

    def predict_log_proba(self, X: Any, offset: Any = None) -> np.ndarray:
        """The log of each class's probability; finite for every finite score."""
        if is_lazy(X):
            return self._predict_lazily("predict_log_proba", X, offset)
        return self._predict(X, offset, core.LOG_PROBABILITIES)

    def predict(self, X: Any, offset: Any = None) -> np.ndarray:
        """The likeliest class; of two, the event where its probability is at least `threshold`."""
        if is_lazy(X):
            return self._predict_lazily("predict", X, offset)
        is_binary = self._is_multilabel or len(getattr(self, "classes_", ())) == 2
        values = self._predict(X, offset, core.PROBABILITIES if is_binary else core.SCORES)
        threshold = self._get_threshold()  # also rejects one that set_params changed after the fit
        if self._missing == "drop" and (is_missing := np.isnan(values[:, 0])).any():
            raise ValueError(
                f"Row {is_missing.argmax()} of X has a missing value, so with missing='drop' it has"
                " no class. predict_proba gives NaN for such rows."
            )
        if self._is_multilabel:
            return (values >= threshold).astype(self.classes_.dtype)
        indices = values[:, 1] >= threshold if is_binary else values.argmax(1)
        return np.asarray(self.classes_).take(indices)

    def predict_contributions(self, X: Any, offset: Any = None) -> Contributions:
        """Each column's part in each row's score, against the column's training mean.

        Where no term joins columns, these are the exact SHAP values. A term that joins columns is
        divided equally among them.
        """
        return predict_contributions(self, collect_small_table(X, "predict_contributions"), offset)

    def score(self, X: Any, y: Any = None, sample_weight: Any = None, offset: Any = None) -> float:
        """The accuracy of `predict`, on the rows that `missing` keeps."""
        rows = {"y": y, "sample_weight": sample_weight, "offset": offset}
        return compute_accuracy(self, X, rows)

    # scikit-learn's mixin for these two is private, and imports all of sklearn.linear_model.
    def sparsify(self) -> Self:
        """Store `coef_` as a CSR matrix or array, as scikit-learn's `sparse_interface` says."""
        is_array = get_config()["sparse_interface"] == "sparray"
        self.coef_ = (sp.csr_array if is_array else sp.csr_matrix)(self.coef_)
        return self

    def densify(self) -> Self:
        """Store `coef_` as a NumPy array."""
        coef: Any = self.coef_
        self.coef_ = coef.toarray() if sp.issparse(coef) else coef
        return self

    def to_sklearn(self) -> Any:
        """The same fitted model in scikit-learn's classes; an error where they cannot carry it."""
        return to_sklearn(self)

    def to_sql(self, dialect: str = "duckdb") -> str | list[str]:
        """The event's probability as an SQL expression of the columns of X.

        With more than two classes, a list with one expression for each of `classes_`. `dialect`
        is "duckdb", "postgres" or "sqlite". A row that `predict_proba` would reject gives NULL.
        """
        from .._export.sql import to_sql

        return to_sql(self, dialect)

    def to_onnx(self) -> Any:
        """An `onnx.ModelProto` in float64, with the outputs "label" and "probabilities".

        It has an input of shape (rows, 1) for each column of a frame, or "X" for an array.
        A row that `predict_proba` would reject gives NaN probabilities.
        """
        from .._export.onnx_graph import to_onnx

        return to_onnx(self)

    def save_model(self, path: str | PathLike) -> None:
        """Write the whole model as JSON, for `load_model`. The write is atomic."""
        from .._export.json_file import save_model

        save_model(self, path, get_model_classes())

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = vars(self).get("formula") is None
        tags.input_tags.allow_nan = vars(self).get("missing") in ("drop", "indicator")
        tags.input_tags.allow_nan |= isinstance(vars(self).get("bins"), str | Integral)
        return tags

    def __getstate__(self) -> dict[str, Any]:
        state: dict[str, Any] = vars(self) | {"_format": PICKLE_FORMAT}
        if "_columns" in state:  # as lists, since formats based on JSON restrict the keys of dicts
            names, levels = state["_columns"]
            state["_columns"] = names, [(j, [*v], [*v.values()]) for j, v in levels.items()]
        if state.get("penalty") == "elasticnet":  # the default's identity is not pickled
            for name in state.keys() & {"l1_ratio", "l1_ratios"}:
                state[name] = None if is_default_l1_ratio(state[name]) else state[name]
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        if state["_format"] > PICKLE_FORMAT:
            raise ValueError(
                f"This model was saved in format {state['_format']}, and this release of"
                f" fastlogreg reads up to format {PICKLE_FORMAT}. Upgrade fastlogreg to load it."
            )
        state = dict(state)
        if state.pop("_format") == 1:
            if "threshold" in state and len(state.get("classes_", ())) > 2:
                state["threshold"] = 0.5  # it had no effect, and any other is now an error
            if "converged_" in state and not state.get("firth"):
                state["relative_gap_"] = np.inf
            if "coef_" in state:
                state["n_dropped_"] = 0
        elif "_columns" in state:
            names, levels = state["_columns"]
            state["_columns"] = names, {j: dict(zip(*pair, strict=True)) for j, *pair in levels}
        # A parameter that is newer than the pickle takes its default.
        declared = signature(type(self)).parameters.values()
        defaults = {p.name: p.default for p in declared if p.default is not p.empty}
        self.__dict__.update(defaults | state)


def check_threshold(threshold: Any, class_count: int) -> float:
    threshold = parameters.check_real("threshold", threshold, 0.0, 1.0)
    if class_count > 2 and threshold != 0.5:
        raise ValueError(
            f"threshold={threshold:g} applies to two classes, but there are {class_count}."
            " Leave it at 0.5, and apply your own rule to predict_proba."
        )
    return threshold


def find_class_indices(y: Any, classes: list, row_count: int) -> np.ndarray:
    """Return each row's index in a model's `classes`, of which `y` may lack some."""
    labels, codes = factorize_values(read_labels(y, row_count), "y")
    if unknown := [label for label in labels.tolist() if label not in classes]:
        raise ValueError(
            f"y holds {format_names(unknown)}, but the classes are {format_names(classes)}"
        )
    return np.array([classes.index(label) for label in labels.tolist()], np.int32)[codes]
