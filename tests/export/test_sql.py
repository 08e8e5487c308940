"""to_sql, run in DuckDB, SQLite and PostgreSQL."""

import csv
import sqlite3
from contextlib import closing

import duckdb
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from fastlogreg import LogisticRegression, Logit


def run_postgres(postgres, table, query):
    types = {"b": "boolean", "i": "bigint", "f": "float8", "O": "text"}
    table = table.astype(object).infer_objects()
    columns = ", ".join(
        f'"{name.replace('"', '""')}" {types[table[name].dtype.kind]}' for name in table
    )
    rows = table.to_csv(index=False, header=False, na_rep="NULL", quoting=csv.QUOTE_MINIMAL)
    script = (
        f"CREATE TEMP TABLE t ({columns});\nCOPY t FROM STDIN (FORMAT csv, NULL 'NULL');\n"
        f"{rows}\\.\n{query};"
    )
    return [[v or None for v in line.split("|")] for line in postgres(script).splitlines()]


@pytest.fixture(params=["duckdb", "sqlite", "postgres"])
def predict_in_database(request):
    def predict(model, table):
        sql = model.to_sql(dialect=request.param)
        query = f"SELECT {sql if isinstance(sql, str) else ', '.join(sql)} FROM t"
        if request.param == "postgres":
            rows = run_postgres(request.getfixturevalue("postgres"), table, query)
        elif request.param == "duckdb":
            with duckdb.connect() as connection:
                rows = connection.register("t", table).execute(query).fetchall()
        else:
            with closing(sqlite3.connect(":memory:")) as connection:
                table.to_sql("t", connection)
                rows = connection.execute(query).fetchall()
        return np.array(rows, np.float64)

    return predict


def test_sql_gives_predict_proba(case, predict_in_database):
    model, table = case
    actual, expected = predict_in_database(model, table), model.predict_proba(table)
    assert_allclose(actual, expected[:, -actual.shape[1] :], rtol=1e-9, atol=1e-290)


@pytest.mark.parametrize("class_count", [2, 3])
def test_sql_takes_huge_scores_and_gives_null_for_rejected_rows(
    table, predict_in_database, class_count
):
    X, y = table[["pay", "job"]], table.age % class_count
    rows = pd.DataFrame(
        {"pay": [1e9, -1e9, 1, 1, np.nan], "job": ["vet", "vet", "new", None, "vet"]}
    )
    for model, valid_count in [(LogisticRegression().fit(X, y), 4), (Logit().fit(X, y), 2)]:
        actual = predict_in_database(model, rows)
        expected = model.predict_proba(rows[:valid_count])[:, -actual.shape[1] :]
        assert_allclose(actual[:valid_count], expected, rtol=1e-9, atol=1e-290)
        assert np.isnan(actual[valid_count:]).all()


def test_sql_of_many_columns_stays_within_the_depth_limit(predict_in_database):
    X = np.random.default_rng(0).normal(size=(4, 1005))
    model = LogisticRegression().fit(X, [0, 1, 0, 1])
    actual = predict_in_database(model, pd.DataFrame(X).add_prefix("x"))
    assert_allclose(actual[:, 0], model.predict_proba(X)[:, 1], rtol=1e-9)


def test_sqlite_reports_an_absent_column(table, labels):
    sql = LogisticRegression().fit(table[["pay"]], labels).to_sql("sqlite")
    with (
        closing(sqlite3.connect(":memory:")) as db,
        pytest.raises(Exception, match="no such column"),
    ):
        db.execute(f"SELECT {sql} FROM (SELECT 1 AS age)")


def test_sql_refuses_by_name(table, labels):
    X = table[["pay"]]
    for model, message in [
        (LogisticRegression().fit(X, labels, offset=table.age / 50), "an offset"),
        (Logit("~ np.tanh(pay)").fit(X, labels), r"'np.tanh\(pay\)'"),
        (Logit("~ C(pay > 1)").fit(X, labels), "computed category"),
        (Logit().fit(X.assign(band=pd.cut(table.age, 2)), labels), "'band'.*Interval"),
        (Logit().fit(X.assign(PAY=table.age), labels), "'PAY', 'pay', which duckdb equates"),
    ]:  # fmt: skip
        with pytest.raises(ValueError, match=f"to_sql cannot carry .*{message}"):
            model.to_sql()
    with pytest.raises(ValueError, match="dialect"):
        model.to_sql("oracle")
