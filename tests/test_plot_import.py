import subprocess
import sys

WITHOUT_MATPLOTLIB = """
import sys
import fastlogreg

assert "matplotlib" not in sys.modules, "importing fastlogreg imported Matplotlib"
sys.modules["matplotlib"] = None
try:
    from fastlogreg import plot
except ImportError as error:
    print(error)
"""


def test_matplotlib_is_optional_and_the_import_error_names_it(tmp_path):
    command = [sys.executable, "-c", WITHOUT_MATPLOTLIB]
    result = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path, timeout=120)
    assert result.returncode == 0, result.stderr
    assert "pip install matplotlib" in result.stdout
