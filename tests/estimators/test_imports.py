"""What `import fastlogreg` loads."""

import subprocess
import sys

import pytest

DEFERRED_MODULES = {
    "formulaic",
    "sklearn.linear_model",
    "sklearn.metrics",
    "sklearn.model_selection",
}


@pytest.mark.skipif(sys.version_info < (3, 15), reason="lazy imports need Python 3.15")
def test_import_defers_the_modules_that_a_plain_fit_does_not_use():
    code = "import sys, fastlogreg; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not DEFERRED_MODULES.intersection(modules)
