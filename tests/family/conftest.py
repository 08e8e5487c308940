from pathlib import Path

import numpy as np
import pandas as pd
import pytest

DATASETS = Path(__file__).parents[2] / "docs" / "datasets"


@pytest.fixture
def births():
    """The table of docs/analysis.md, which credits it. The R calls in the tests follow:

    d <- read.csv("birthwt.csv"); i <- seq_len(nrow(d)) - 1
    d$size <- factor(findInterval(d$lwt, c(110, 121, 140)), ordered=TRUE); d$band <- d$age %/% 4
    d$w <- 1 + i %% 3; d$site <- i %% 13; d$g <- i %% 40; d$o <- i %% 5 / 4

    clm has gradTol=1e-11, and clogit has eps=1e-12.
    """
    frame = pd.read_csv(DATASETS / "birthwt.csv")
    i, size = np.arange(len(frame)), np.digitize(frame.lwt, [110, 121, 140])
    columns = {"w": 1 + i % 3, "site": i % 13, "g": i % 40, "o": i % 5 / 4}
    return frame.assign(size=size, band=frame.age // 4, **columns)


@pytest.fixture
def infert():
    """The table of docs/conditional.md, which credits it."""
    return pd.read_csv(DATASETS / "infert.csv")


@pytest.fixture
def housing():
    """The table of docs/ordinal.md, which credits it."""
    return pd.read_csv(DATASETS / "housing.csv")
