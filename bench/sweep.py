"""Default fits of generated problems of many shapes."""

from collections.abc import Callable
from functools import partial

from .fits import print_fit_table
from .problems import Problem, make_dense, make_text

# Adjacent workloads lie on both sides of a size at which the fastest method changes.
WORKLOADS: dict[str, Callable[[], Problem]] = {
    "100 x 2": partial(make_dense, 100, 2),
    "100 x 40": partial(make_dense, 100, 40),
    "2,300 x 20": partial(make_dense, 2300, 20),
    "2,500 x 20": partial(make_dense, 2500, 20),
    "300 x 300": partial(make_dense, 300, 300),
    "400 x 110": partial(make_dense, 400, 110),
    "15,000 x 10": partial(make_dense, 15_000, 10),
    "17,000 x 10, unscaled": partial(make_dense, 17_000, 10, is_scaled=False),
    "10,000,000 x 4": partial(make_dense, 10**7, 4),
    "700,000 x 40, float32 by columns": partial(make_dense, 700_000, 40, dtype="f4", order="F"),
    "500,000 x 25, weights": partial(make_dense, 500_000, 25, is_weighted=True),
    "500,000 x 25, rare events": partial(make_dense, 500_000, 25, first_class_shift=9),
    "500,000 x 25, heavy tails": partial(make_dense, 500_000, 25, tail_degrees=2.2),
    "200,000 x 80, correlated": partial(make_dense, 200_000, 80, shared_variance=0.99),
    "200,000 x 80, strong L2": partial(make_dense, 200_000, 80, alpha=1e5),
    "30,000 x 300, nearly no penalty": partial(make_dense, 30_000, 300, alpha=1e-6),
    "20,000 x 1,500": partial(make_dense, 20_000, 1500),
    "4,000 x 2,048, correlated": partial(make_dense, 4000, 2048, shared_variance=0.9),
    "1,000 x 1,400": partial(make_dense, 1000, 1400),
    "1,000 x 1,600": partial(make_dense, 1000, 1600),
    "120 x 100,000": partial(make_dense, 120, 100_000),
    "150 x 4, 3 classes": partial(make_dense, 150, 4, 3),
    "300,000 x 12, 4 classes": partial(make_dense, 300_000, 12, 4),
    "8,000 x 300, 8 classes": partial(make_dense, 8000, 300, 8),
    "20,000 x 30, 100 classes": partial(make_dense, 20_000, 30, 100),
    "sparse 2,000 x 5,000": partial(make_text, 2000, 5000, 60),
    "sparse 100,000 x 1,000,000": partial(make_text, 100_000, 10**6, 40, alpha=0.1),
    "sparse 50,000 x 20,000, counts": partial(make_text, 50_000, 20_000, 50, has_raw_counts=True),
    "sparse 300,000 x 400": partial(make_text, 300_000, 400, 8, has_raw_counts=True),
    "sparse 10,000 x 20,000, 20 classes": partial(make_text, 10_000, 20_000, 80, 20, alpha=0.1),
    "L1 300 x 20": partial(make_dense, 300, 20, alpha=5, l1_ratio=1),
    "L1 300,000 x 60, strong": partial(
        make_dense, 300_000, 60, active_count=8, alpha=3000, l1_ratio=1
    ),
    "L1 100,000 x 100, weak": partial(make_dense, 100_000, 100, alpha=0.01, l1_ratio=1),
    "L1 400 x 20,000": partial(make_dense, 400, 20_000, active_count=20, alpha=8, l1_ratio=1),
    "L1 20,000 x 40, 6 classes": partial(
        make_dense, 20_000, 40, 6, active_count=10, alpha=30, l1_ratio=1
    ),
    "L1 sparse 50,000 x 100,000": partial(make_text, 50_000, 100_000, 50, l1_ratio=1),
    "L1 1,800 x 64, 10 classes": partial(make_dense, 1800, 64, 10, l1_ratio=1),
    "L1 sparse 5,000 x 5,000, 4 classes": partial(make_text, 5000, 5000, 50, 4, l1_ratio=1),
    "elastic net sparse 20,000 x 30,000": partial(
        make_text, 20_000, 30_000, 60, has_raw_counts=True, l1_ratio=0.5
    ),
    "elastic net 5,000 x 1,000": partial(
        make_dense, 5000, 1000, active_count=50, alpha=30, l1_ratio=0.5
    ),
}


def main(is_selected: Callable[[str], bool]) -> None:
    print_fit_table({name: WORKLOADS[name] for name in filter(is_selected, WORKLOADS)})
