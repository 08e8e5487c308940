"""The worker pool's Python interface, and its integration with BLAS, threadpoolctl and fork."""

import ctypes
import os
import threading
from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import cache

import threadpoolctl

from .._kernels import ISA, core

type _Accessors = tuple[Callable[[], int], Callable[[int], object]]

# Costs, here and in the solver, are approximate nanoseconds on one core.
sum_ranges = core.sum_ranges


def map_items[Result](
    function: Callable[[int], Result], count: int, cost: float, n_jobs: int | None
) -> list[Result]:
    """`[function(i) for i in range(count)]`, in parallel if the total `cost` justifies it."""

    def map_range(start: int, stop: int) -> list[Result]:
        return [function(i) for i in range(start // 8, stop // 8)]  # ranges end on multiples of 8

    return sum_ranges(map_range, 8 * count, cost, n_jobs)


def limit_blas_threads() -> AbstractContextManager[None]:
    """Limit BLAS to one thread, since its idle threads spin on the cores that the kernels need."""
    return core.BlasLimit(*_find_blas_libraries())


@cache
def _find_blas_libraries() -> tuple[tuple[_Accessors, ...], tuple[_Accessors, ...]]:
    """The libraries whose thread count is process-wide, and those where it is thread-local."""
    process_wide, thread_local = [], []
    for library in threadpoolctl.ThreadpoolController().select(user_api="blas").lib_controllers:
        layer = getattr(library, "threading_layer", None)
        if library.internal_api == "mkl" or (library.internal_api, layer) == ("openblas", "openmp"):
            thread_local.append((library.get_num_threads, library.set_num_threads))
        else:
            process_wide.append(_bind_accessors(library))
    return tuple(process_wide), tuple(thread_local)


def _bind_accessors(library: threadpoolctl.LibController) -> _Accessors:
    """The library's own C functions, called with the GIL held.

    threadpoolctl's setter for OpenBLAS obeys only the first thread that calls it, so using it
    would disable `threadpool_limits`, and this limit, on every other thread.
    """
    symbols = (name for name in library.check_symbols if hasattr(library.dynlib, name))
    getter = next(name for name in symbols if "get_num_threads" in name)
    setter = getter.replace("get_num_threads", "set_num_threads")
    return (
        ctypes.PYFUNCTYPE(ctypes.c_int)((getter, library.dynlib)),
        ctypes.PYFUNCTYPE(None, ctypes.c_long)((setter, library.dynlib)),
    )


class _DefaultThreadCount(int):
    """A thread count that no limit set, so that restoring it removes the limit."""


class _PoolController(threadpoolctl.LibController):
    """Exposes the worker pool to threadpoolctl.

    The main thread's limit applies to the process and another thread's to that thread, so
    overlapping `threadpool_limits` blocks cannot restore each other's values.
    """

    user_api = internal_api = "fastlogreg"
    filename_prefixes = (os.path.basename(core.__file__).lower(),)
    check_symbols = (f"PyInit_{ISA}",)

    def get_num_threads(self) -> int:
        limit = core.get_thread_limit(_is_main_thread())
        return limit or _DefaultThreadCount(core.get_thread_count(None))

    def set_num_threads(self, num_threads: int) -> None:
        limit = 0 if isinstance(num_threads, _DefaultThreadCount) else max(num_threads, 0)
        core.set_thread_limit(limit, _is_main_thread())

    def get_version(self) -> None:
        return None


def _is_main_thread() -> bool:
    return threading.current_thread() is threading.main_thread()


threadpoolctl.register(_PoolController)

if hasattr(os, "register_at_fork"):
    # os.fork() warns if the process has other threads, even idle ones.
    os.register_at_fork(before=core.stop_workers, after_in_child=core.reset_workers)
    os.register_at_fork(after_in_child=core.reset_blas_limit)
