import os
import subprocess
import sys
from pathlib import Path

import pytest

import fastlogreg

INFO = fastlogreg.build_info()


def run_python(isa, *arguments):
    environment = os.environ | {"FASTLOGREG_ISA": isa}
    command = [sys.executable, *arguments]
    return subprocess.run(command, env=environment, capture_output=True, text=True)


@pytest.mark.parametrize("isa", ["baseline", "avx2", "avx512"])
def test_the_kernels_pass_in_each_instruction_set(isa):
    if isa not in INFO["available"]:
        pytest.skip(f"this CPU lacks {isa}")
    if isa == INFO["isa"]:
        assert fastlogreg._kernels.core.__name__.endswith(isa)  # this run covers it
        return
    kernels = str(Path(__file__).with_name("kernels"))
    result = run_python(isa, "-m", "pytest", "-q", "-p", "no:cacheprovider", kernels)
    assert result.returncode == 0, result.stdout + result.stderr


def test_an_unknown_instruction_set_is_rejected():
    assert "FASTLOGREG_ISA is 'mmx'" in run_python("mmx", "-c", "import fastlogreg").stderr
