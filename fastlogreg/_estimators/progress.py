"""A progress bar for runs of many fits."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager


@contextmanager
def track_progress(total: int, verbose: int) -> Iterator[Callable[..., object]]:
    """Yield a function to call after each fit, or with a number of fits."""
    if not verbose:
        yield lambda count=1: None
        return
    try:
        from tqdm.auto import tqdm
    except ImportError:
        raise ImportError("A progress bar needs tqdm: pip install tqdm, or set verbose=0") from None
    with tqdm(total=total, unit="fit") as bar:
        yield bar.update
