"""Run the Python blocks of the README and the manual, and the examples, as a reader would."""

import re
import runpy
import shutil
import textwrap
from contextlib import contextmanager
from pathlib import Path

import pytest
import sklearn

ROOT = Path(__file__).resolve().parents[1]
FENCE = re.compile(r"^( *)```python\b[^\n]*\n(.*?)^\1```", re.MULTILINE | re.DOTALL)
OPTIONAL = {"dask", "distributed", "onnxruntime", "pandas", "polars", "pyarrow", "skl2onnx"}


def extract_code_blocks(text):
    """Each block, padded so that a traceback gives the page's own line numbers."""
    return [
        "\n" * text.count("\n", 0, match.start(2)) + textwrap.dedent(match[2])
        for match in FENCE.finditer(text)
    ]


MANUAL = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
PAGES = [page for page in MANUAL if extract_code_blocks(page.read_text("utf-8"))]
EXAMPLES = sorted(ROOT.glob("examples/*.py"))


@pytest.fixture
def working_directory(tmp_path, monkeypatch):
    """An empty directory and a headless backend. Global settings are restored afterwards."""
    plt = pytest.importorskip("matplotlib.pyplot")
    plt.switch_backend("agg")
    monkeypatch.setattr(plt, "show", lambda *args, **kwargs: plt.gcf().canvas.draw())
    monkeypatch.chdir(tmp_path)
    with sklearn.config_context(), plt.rc_context():
        yield tmp_path
    plt.close("all")


@contextmanager
def skip_without_optional_packages():
    try:
        yield
    except ImportError as error:
        for cause in error, error.__cause__:  # scikit-learn wraps the error for pandas
            if isinstance(cause, ModuleNotFoundError) and cause.name in OPTIONAL:
                pytest.skip(f"needs {cause.name}")
        raise


def test_blocks_are_found_with_their_line_numbers():
    text = "```sh\nls\n```\n```python\na = 1\n```\n- item\n\n    ```python\n    b = 2\n    ```\n"
    assert extract_code_blocks(text) == ["\n" * 4 + "a = 1\n", "\n" * 9 + "b = 2\n"]
    assert ROOT / "docs" / "learn.md" in PAGES


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_page_code_blocks_run(page, working_directory):
    text, namespace = page.read_text("utf-8"), {"__name__": "__main__"}
    blocks = extract_code_blocks(text)
    assert len(blocks) == len(re.findall(r"^ *```python", text, re.MULTILINE)), "an unclosed block"
    shutil.copytree(ROOT / "docs" / "datasets", working_directory, dirs_exist_ok=True)
    with skip_without_optional_packages():
        for block in blocks:
            exec(compile(block, str(page), "exec"), namespace)


@pytest.mark.parametrize("example", EXAMPLES, ids=lambda example: example.name)
def test_example_prints_and_writes_its_documented_files(example, working_directory, capsys):
    with skip_without_optional_packages():
        namespace = runpy.run_path(str(example), run_name="__main__")
    assert capsys.readouterr().out
    expected_files = re.findall(r"\w+\.png", namespace["__doc__"])
    assert [file.name for file in working_directory.iterdir()] == expected_files


def test_the_manual_links_to_every_example():
    text = "".join(page.read_text("utf-8") for page in MANUAL)
    assert set(re.findall(r"examples/(\w+\.py)", text)) == {example.name for example in EXAMPLES}
