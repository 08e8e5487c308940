"""The memory limit of this process."""

import math
import os
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path, PurePosixPath

BLOCK_ROWS = 2**18  # bounds the temporary arrays that have a value for each row


def check_memory_limit(n_bytes: float, what: str) -> None:
    """Raise MemoryError, which names `what`, if `n_bytes` exceeds the memory limit."""
    limit, source = _read_memory_limit()
    if n_bytes > limit:
        raise MemoryError(
            f"{what} would need {n_bytes / 1e9:,.1f} GB, and {source} {limit / 1e9:,.1f} GB"
        )


@cache
def _read_memory_limit(root: Path = Path("/")) -> tuple[float, str]:
    """The smallest limit in bytes, and its description for an error message."""
    if not hasattr(os, "sysconf"):
        return math.inf, ""  # Windows commits memory at once, so the allocation itself fails
    limits = [(os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"), "this machine has")]
    for path in _list_cgroup_limit_files(root):
        with suppress(OSError, ValueError):  # a cgroup that is not mounted, or the value "max"
            limits.append((int(path.read_bytes()), "the container's (cgroup) memory limit is"))
    return min(limits)


def _list_cgroup_limit_files(root: Path) -> Iterator[Path]:
    """The files of this process's cgroup and of its ancestors, whose limits also apply."""
    try:
        entries = os.fsdecode((root / "proc/self/cgroup").read_bytes()).splitlines()
    except OSError:  # not Linux
        return
    for entry in entries:
        _, controllers, name = entry.split(":", 2)
        if not controllers:  # cgroup v2
            mount, filename = root / "sys/fs/cgroup", "memory.max"
        elif "memory" in controllers.split(","):  # cgroup v1
            mount, filename = root / "sys/fs/cgroup/memory", "memory.limit_in_bytes"
        else:
            continue
        cgroup = PurePosixPath(name.lstrip("/"))
        for directory in cgroup, *cgroup.parents:
            yield mount / directory / filename
