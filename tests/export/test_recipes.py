"""The manual's blocks for ONNX Runtime, MLflow and SHAP, which are fenced as `py`."""

import re
from importlib.util import find_spec
from pathlib import Path

import pytest


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::PendingDeprecationWarning")
@pytest.mark.filterwarnings("ignore:.*Any type hint")  # of MLflow's own classes, at import
@pytest.mark.parametrize("package", ["onnxruntime", "mlflow", "shap"])
def test_recipe_runs(package, tmp_path, monkeypatch):
    if not find_spec(package):
        pytest.skip(f"needs {package}")
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    monkeypatch.setenv("DO_NOT_TRACK", "true")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", tmp_path.as_uri())
    monkeypatch.chdir(tmp_path)
    plt = pytest.importorskip("matplotlib.pyplot")
    plt.switch_backend("agg")
    page = (Path(__file__).parents[2] / "docs" / "deploy.md").read_text("utf-8")
    setup, *blocks = re.findall(r"```py(?:thon)?\n(.*?)```", page, re.DOTALL)
    recipe = "".join(block for block in blocks if f"{package}." in block)
    assert "assert" in recipe
    exec(setup + recipe, {})
    plt.close("all")
