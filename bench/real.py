"""The headline: default fits of real, unscaled data. bench/datasets.py has the credits."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from sklearn.feature_extraction.text import CountVectorizer, TfidfVectorizer

from . import datasets
from .fits import print_fit_table
from .problems import Problem

R_TABLES = {  # the data set, its target, and the columns that reveal the target
    "fertility": ("AER/Fertility", "morekids"),
    "vote": ("stevedata/TV16", "votetrump"),
    "films": ("ggplot2movies/movies", "Comedy"),
    "union": ("sampleSelection/nlswork", "union"),
    "crashes": ("DAAG/nassCDS", "dead", "injSeverity"),
    "happiness": ("wooldridge/happiness", "vhappy", "happy"),
    "packages": ("modeldata/check_times", "Roxygen"),
    "loans": ("modeldata/lending_club", "Class"),
    "pensions": ("wooldridge/k401ksubs", "e401k", "p401k"),
    "churn": ("modeldata/wa_churn", "churn"),
    "patents": ("sandwich/InstInnovation", "sp500"),
    "arrests": ("carData/Arrests", "released"),
    "email": ("openintro/email", "spam"),
    "houses": ("openintro/ames", "Central.Air"),
    "biopsy": ("MASS/biopsy", "class"),
    "parole": ("carData/Rossi", "arrest", "week"),
}
TABLES: dict[str, Callable[[], datasets.Table]] = {
    **{name: partial(datasets.load_r_table, *source) for name, source in R_TABLES.items()},
    "spam": partial(datasets.load_keel_table, "spambase"),
    **{
        name: partial(datasets.load_keel_table, name)
        for name in ("german", "sonar", "wine", "vowel", "satimage", "optdigits")
    },
    "shuttle": partial(datasets.load_river_table, "shuttle.csv.gz"),
    "segment": partial(datasets.load_river_table, "segment.csv.zip"),
    "nursery": datasets.load_nursery,
}
LASSO_NAMES = (
    "vote", "loans", "churn", "email", "biopsy", "spam", "sonar", "sylva", "wine", "vowel",
    "r8", "earn-counts", "rec-counts",
)  # fmt: skip


def make_table_problem(name: str) -> Problem:
    features, y = TABLES[name]()
    return Problem(datasets.encode_dummies(features), y)


def vectorize_corpus(corpus: str, vectorizer: type) -> tuple[Any, np.ndarray]:
    documents, topics = datasets.load_corpus(corpus)
    return vectorizer(dtype=np.float64, min_df=2).fit_transform(documents).sorted_indices(), topics


def make_tfidf_problem(corpus: str) -> Problem:
    """All topics, with a weaker penalty because the rows have unit norm."""
    X, topics = vectorize_corpus(corpus, TfidfVectorizer)
    return Problem(X, datasets.encode_labels(topics), alpha=0.1)


def make_count_problem(corpus: str, topic_prefix: str) -> Problem:
    """Raw word counts, for the topics that start with `topic_prefix` against the others."""
    X, topics = vectorize_corpus(corpus, CountVectorizer)
    return Problem(X, np.strings.startswith(topics, topic_prefix).astype(np.int64))


def make_lasso_problem(name: str) -> Problem:
    return replace(WORKLOADS[name](), l1_ratio=1.0)


WORKLOADS: dict[str, Callable[[], Problem]] = {
    **{name: partial(make_table_problem, name) for name in TABLES},
    "sylva": lambda: Problem(*datasets.load_sylva()),
    "r8": partial(make_tfidf_problem, "reuters-r8-train"),
    "earn-counts": partial(make_count_problem, "reuters-r8-train", "earn"),
    "news20": partial(make_tfidf_problem, "20newsgroups-test"),
    "rec-counts": partial(make_count_problem, "20newsgroups-test", "rec."),
    **{f"{name}-l1": partial(make_lasso_problem, name) for name in LASSO_NAMES},
}


def main(is_selected: Callable[[str], bool]) -> None:
    print_fit_table({name: WORKLOADS[name] for name in filter(is_selected, WORKLOADS)})
