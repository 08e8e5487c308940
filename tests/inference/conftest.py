from pathlib import Path

import numpy as np
import pandas as pd
import pytest


@pytest.fixture
def births():
    """The table of docs/analysis.md, which credits it. The R calls in the tests follow:

    d <- read.csv("birthwt.csv"); i <- seq_len(nrow(d)) - 1
    d$size <- cut(d$bwt, c(0, 2500, 3300, 9999), c("a", "b", "c"))
    d$stratum <- i %% 4; d$unit <- i %/% 4 %% 6; d$w <- 1 + i %% 7

    glm has control=glm.control(1e-14, 100), and multinom has reltol=1e-15, maxit=2000.
    """
    frame = pd.read_csv(Path(__file__).parents[2] / "docs" / "datasets" / "birthwt.csv")
    i, size = np.arange(len(frame)), pd.cut(frame.bwt, [0, 2500, 3300, 9999], labels=list("abc"))
    return frame.assign(size=size, stratum=i % 4, unit=i // 4 % 6, w=1 + i % 7)
