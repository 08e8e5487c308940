"""Polars LazyFrames, Arrow datasets and DuckDB relations. Small limits make small tables stream."""

import duckdb
import numpy as np
import polars as pl
import pyarrow.dataset
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from oracles import make

from fastlogreg import LogisticRegression, Logit
from fastlogreg._inputs.lazy_tables import LazyTable

ROW_COUNT = 40_000
OPENERS = {
    "polars": pl.scan_parquet,
    "arrow": pyarrow.dataset.dataset,
    "duckdb": lambda path: duckdb.connect().read_parquet(str(path)),
}


def make_frame(class_count=2, row_count=ROW_COUNT):
    X, y = make(row_count, 4, class_count)
    towns = np.array(["Ayr", "Ely", "Rye"], object)[np.digitize(X[:, 3], [-1, 1])]
    towns[100:104] = "Wick"  # a rare level
    columns = {"^a.*$": X[:, 0] + 1e6, 'b "c"': X[:, 1], "town": towns.tolist(), "d.e": X[:, 2]}
    return pl.DataFrame(columns | {"y": np.array(list("xyz"))[y]})


@pytest.fixture
def open_table(tmp_path, monkeypatch):
    monkeypatch.setattr("fastlogreg._inputs.lazy_tables.COLLECTED_BYTES", 1e5)
    monkeypatch.setattr("fastlogreg._inputs.lazy_tables.BATCH_ROWS", 5000)

    def open_table(frame, library="polars"):
        frame.write_parquet(path := tmp_path / "rows.parquet", row_group_size=5000)
        return OPENERS[library](path)

    return open_table


def assert_same_fit(model, expected):
    """The certificate must bound the distance from the objective of a fit in memory."""
    assert model.converged_
    assert_array_equal(model.terms_, expected.terms_)
    assert_array_equal(model.classes_, expected.classes_)
    excess = model.costs_[-1] / expected.costs_[-1] - 1
    assert -1e-9 < excess <= model.relative_gap_ + 1e-12 < 1e-6


@pytest.mark.parametrize("library", OPENERS)
@pytest.mark.parametrize("order", [None, "y", "town"])
def test_streamed_table_gives_the_fit_in_memory(open_table, library, order):
    frame = make_frame(3 if order == "town" else 2)
    frame = frame.sort(order) if order else frame
    table, expected = open_table(frame, library), LogisticRegression(tol=1e-12).fit(frame, "y")
    model = LogisticRegression().fit(table, "y")
    assert_same_fit(model, expected)
    assert_allclose(model.predict_proba(table), model.predict_proba(frame))
    assert_array_equal(model.predict(table), model.predict(frame))
    assert model.score(table) == pytest.approx(model.score(frame))


@pytest.mark.parametrize(
    "options",
    [
        {"l1_ratio": 1, "alpha": 100, "standardize": True},
        {"class_weight": "balanced", "bounds": (-0.1, 0.1)},
        {"missing": "drop"},
        {"missing": "indicator"},
    ],
    ids=str,
)
def test_streamed_table_takes_options_weights_and_offsets(open_table, options):
    index = pl.int_range(pl.len())
    frame = make_frame().with_columns(w=(index % 3) * (index > 6000), o=(index % 5) / 5)
    if "missing" in options:
        frame = frame.with_columns(pl.when(index > 11_000).then(pl.col("d.e")))
    model, expected = (
        LogisticRegression(tol=tol, **options).fit(X, "y", "w", "o")
        for X, tol in [(open_table(frame), 1e-6), (frame, 1e-12)]
    )
    assert_same_fit(model, expected)
    assert model.n_dropped_ == expected.n_dropped_


def test_logit_streams_trials_and_clusters(open_table):
    index = pl.int_range(pl.len())
    frame = make_frame().with_columns(y=(pl.col("y") == "y") + index % 2, n=2, g=index % 70)
    summaries = [
        Logit(cov_type="cluster").fit(X, "y", trials="n", clusters="g").summary()
        for X in (open_table(frame, "arrow"), frame)
    ]
    assert_allclose(summaries[0].std_err, summaries[1].std_err, rtol=1e-4)


@pytest.mark.parametrize("library", OPENERS)
def test_small_table_is_read_once_and_takes_a_formula(tmp_path, library):
    frame = make_frame(row_count=300)
    frame.write_parquet(path := tmp_path / "rows.parquet")
    model, expected = (Logit("y ~ center(`d.e`)").fit(X) for X in (OPENERS[library](path), frame))
    assert_array_equal(model.coef_, expected.coef_)


def patch_passes(monkeypatch, modify=lambda index, batch: batch):
    """Apply `modify` to the batches of each query. Return the list of the queries' columns."""
    queries, execute = [], LazyTable._execute

    def execute_modified(self, names):
        queries.append(names)
        return (modify(len(queries), batch) for batch in execute(self, names))

    monkeypatch.setattr(LazyTable, "_execute", execute_modified)
    return queries


@pytest.mark.parametrize("change", ["rows", "value", "label", "level", "pairing"])
def test_fit_rejects_a_table_that_changes_between_passes(open_table, monkeypatch, change):
    changes = {
        "rows": lambda batch: batch[1:],
        "value": lambda batch: batch.with_columns(batch["d.e"].clone().scatter(0, 0.5)),
        "label": lambda batch: batch.with_columns(y=pl.lit("x")),
        "level": lambda batch: batch.with_columns(town=pl.lit("Hull")),
        "pairing": lambda batch: batch.with_columns(pl.col("y").reverse()),
    }
    patch_passes(monkeypatch, lambda index, batch: changes[change](batch) if index > 3 else batch)
    model = LogisticRegression()
    with pytest.raises(ValueError, match="X changed between two passes"):
        model.fit(open_table(make_frame()), "y")
    assert not hasattr(model, "coef_")


def test_rows_may_come_in_another_order_in_each_pass(open_table, monkeypatch):
    frame = make_frame()
    patch_passes(
        monkeypatch, lambda index, batch: batch.sample(fraction=1, shuffle=True, seed=index)
    )
    model = LogisticRegression().fit(open_table(frame), "y")
    assert_same_fit(model, LogisticRegression(tol=1e-12).fit(frame, "y"))


def test_streamed_fit_names_the_cause_of_bad_input(open_table):
    frame, model = make_frame(), LogisticRegression()
    table = open_table(frame.with_columns(frame["d.e"].clone().scatter(31_234, None)))
    with pytest.raises(ValueError, match=r"NaN\) in row 31234, column 'd.e'"):
        model.fit(table, "y")
    with pytest.raises(ValueError, match="y names 'label': no such column"):
        model.fit(table, "label")
    with pytest.raises(TypeError, match="y, unless it is the name of a column"):
        model.fit(table, frame["y"])
    with pytest.raises(TypeError, match="formula needs X in memory"):
        Logit("y ~ town").fit(table)
    with pytest.raises(ValueError, match="X has no rows"):
        model.fit(table.filter(pl.col("y") == "w"), "y")
    table = open_table(frame.with_columns(frame["y"].clone().scatter(31_234, None)))
    with pytest.raises(ValueError, match=r"from row 30000 .* missing value in row 1234"):
        model.fit(table, "y")


@pytest.mark.parametrize(("order", "pass_count"), [(None, 3), ("y", 4)])
def test_a_streamed_fit_decodes_the_features_a_few_times(
    open_table, monkeypatch, order, pass_count
):
    frame = make_frame(row_count=200_000)
    table = open_table(frame.sort(order) if order else frame)
    monkeypatch.setattr("fastlogreg._inputs.lazy_tables.COLLECTED_BYTES", 8e5)
    queries = patch_passes(monkeypatch)
    assert LogisticRegression().fit(table, "y").converged_
    assert queries[1] == ["town", "y"]  # the survey, after the first rows
    assert len(queries[2:]) <= pass_count
