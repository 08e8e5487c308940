"""Imports point one way, as docs/architecture.md says."""

import re
from pathlib import Path

import pytest

import fastlogreg

LAYERS = [
    "_kernels", "_objective", "_data", "_solver", "_inputs", "_diagnosis", "_inference", "_reports",
    "_textbook", "_export", "_estimators", "plot",
]  # fmt: skip


@pytest.mark.parametrize("layer", LAYERS[1:])
def test_a_layer_imports_only_from_those_below(layer):
    for path in (Path(fastlogreg.__file__).parent / layer).rglob("*.py"):
        imported = set(re.findall(r"^\s*from \.{2,}(\w+)", path.read_text("utf-8"), re.MULTILINE))
        imported &= set(LAYERS)
        assert imported <= set(LAYERS[: LAYERS.index(layer)]), path.name
