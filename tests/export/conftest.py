"""A table with every kind of column, a model of every kind, and the databases."""

import os
import shutil
import subprocess
import tempfile
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from fastlogreg import LogisticRegression, LogisticRegressionCV, Logit, OrdinalLogit

ROW_COUNT = 240
NAME = 'it\'s "a" `b` \\ é?%s'
TEXTS = ["O'Hara", 'say "hi"', "back\\slash", "\\", "Zürich 東京", "'); DROP TABLE t; --", ""]


@cache
def make_table():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(4, ROW_COUNT))
    table = pd.DataFrame({
        "age": np.rint(45 + 12 * x[0]).astype(int), "pay": np.exp(x[1]), "time": 1e6 + x[2],
        "flag": x[3] > 0, "gap": np.where(rng.random(ROW_COUNT) < 0.2, np.nan, x[0] + x[3]),
        NAME: rng.choice(np.array([*TEXTS, None]), ROW_COUNT),
        "job": rng.choice(["cook", "vet", "nurse"], ROW_COUNT),
        "floor": pd.Categorical(rng.choice([7, 1, 3], ROW_COUNT), [7, 1, 3], ordered=True),
    })  # fmt: skip
    scores = x[0] - x[1] + x[2] / 2 + (table.job == "vet").to_numpy() + rng.logistic(size=ROW_COUNT)
    return table, np.where(scores > 0, "yes", "no"), np.digitize(scores, [-1, 1])


def fit_model(kind):
    table, labels, grades = make_table()
    complete = table.drop(columns="gap")
    formula = (
        "~ bs(age, df=5):job + poly(time, 2) + scale(log(pay + 1)):flag + C(floor) * job + gap"
        " + I((age > 40) & (pay < 2)) + cr(np.sqrt(pay), df=3) + np.clip(pay, 0.5, 2)"
    )
    fits = {
        "plain": lambda: LogisticRegression(threshold=0.3).fit(complete, labels),
        "array": lambda: LogisticRegression().fit(table[["age", "pay"]].to_numpy(), grades),
        "indicator": lambda: LogisticRegression(missing="indicator").fit(table, grades),
        "drop": lambda: LogisticRegression(missing="drop", l1_ratio=1, alpha=9).fit(table, labels),
        "bins": lambda: LogisticRegression(bins=5, monotonic_cst={"floor": 1}).fit(table, labels),
        "bins-classes": lambda: LogisticRegression(bins=3).fit(table, grades),
        "formula": lambda: LogisticRegression(formula=formula, missing="indicator").fit(
            table, grades
        ),
        "Logit": lambda: Logit("~ job * center(age) + C(flag)", baseline="yes").fit(
            table, labels, offset="pay"
        ),
        "absorb": lambda: Logit("~ pay", absorb=["age", "job"]).fit(table, labels),
        "cv": lambda: LogisticRegressionCV(alphas=[9, 1], cv=2).fit(complete, labels == "no"),
        "labels": lambda: LogisticRegression(threshold=0.3).fit(complete, np.eye(4)[grades]),
        "ordinal": lambda: OrdinalLogit().fit(complete, grades, offset="pay"),
    }  # fmt: skip
    return fits[kind]()


KINDS = ["plain", "array", "indicator", "drop", "bins", "bins-classes", "formula", "Logit"]
KINDS += ["absorb", "cv", "labels", "ordinal"]


@pytest.fixture(scope="session", params=KINDS)
def case(request):
    """A fitted model, and rows for it. Some lie beyond the training range."""
    table = make_table()[0].copy()
    table.loc[:3, "pay"] = [1e-3, 30.0, 2.0, 0.5]
    if request.param != "absorb":
        table.loc[4:5, "age"] = [0, 130]
    if request.param == "array":
        table = pd.DataFrame({"x0": table.age, "x1": table.pay})
    return fit_model(request.param), table


@pytest.fixture
def table():
    return make_table()[0].copy()


@pytest.fixture
def labels():
    return make_table()[1]


@pytest.fixture(scope="session")
def postgres():
    """A function that runs SQL on a new server, which has a Unix socket and no TCP port."""
    found = [*Path("/usr/lib/postgresql").glob("*/bin/initdb"), shutil.which("initdb")]
    if not found[0] or os.name != "posix":
        pytest.skip("PostgreSQL is not installed")
    programs = Path(found[0]).resolve().parent
    user = "nobody" if os.geteuid() == 0 else None  # the server refuses to run as root
    with tempfile.TemporaryDirectory() as directory:  # tmp_path is too long for a socket
        if user:
            shutil.chown(directory, user)
        environment = {k: v for k, v in os.environ.items() if not k.startswith("PG")}
        environment["PGCLIENTENCODING"] = "UTF8"

        def run(program, *arguments, script=None):
            result = subprocess.run(
                [programs / program, *arguments], input=script, user=user, cwd=directory,
                env=environment, capture_output=True, encoding="utf-8",
            )  # fmt: skip
            assert not result.returncode, result.stderr
            return result.stdout

        run("initdb", "-D", "data", "-U", "test", "-A", "trust", "-E", "UTF8", "--no-locale", "-N")
        options = f"-k {directory} -h '' -F -c jit=off"
        run("pg_ctl", "-D", "data", "-l", "log", "-o", options, "-w", "start")
        client = "-h", directory, "-U", "test", "-d", "postgres", "-qXAt", "-v", "ON_ERROR_STOP=1"
        try:
            yield lambda script: run("psql", *client, script=script)
        finally:
            run("pg_ctl", "-D", "data", "-m", "immediate", "stop")
