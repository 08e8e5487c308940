"""The estimators that a JSON file may name, and the function that loads one."""

from os import PathLike
from sys import modules
from typing import Any


def get_model_classes() -> dict[str, type]:
    public = vars(modules["fastlogreg"]).items()
    return {k: v for k, v in public if isinstance(v, type) and hasattr(v, "save_model")}


def load_model(path: str | PathLike, *, trusted: bool = False) -> Any:
    """Load the model that `save_model` wrote to `path`.

    No code from the file is run, then or later: its formula may use only the functions that the
    manual lists, unless `trusted` is true. A file that is truncated, foreign or of a newer format
    raises a ValueError.
    """
    if not isinstance(trusted, bool):
        raise TypeError(f"trusted must be True or False, got {trusted!r}")
    from .._export import json_file

    return json_file.load_model(path, trusted, get_model_classes())
