"""Compiles the kernels once for each instruction set; the metadata is in pyproject.toml."""

import os
import re
import shutil
import sys
import sysconfig
from glob import glob

import numpy as np
from Cython.Build import cythonize
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

# No -march=native and no -ffast-math: wheels must run anywhere, and NaN must stay NaN.
FLAGS = ["-O3", "-g0", "-ffp-contract=fast", "-fno-math-errno"]
FLAGS += os.environ.get("FASTLOGREG_CFLAGS", "").split()  # FLAGS would override CFLAGS

INSTRUCTION_SETS: dict[str, list[str]] = {"baseline": []}
# The target's platform, which a cross build sets, and not this machine's.
if sysconfig.get_platform().endswith(("x86_64", "amd64", "universal2")):
    INSTRUCTION_SETS["avx2"] = ["-mavx2", "-mfma"]
    INSTRUCTION_SETS["avx512"] = ["-mavx512f", "-mavx512dq", "-mavx512vl", "-mfma"]

# One wheel then runs on Python 3.14 and later. Free-threaded builds cannot load abi3 modules.
STABLE_ABI = os.environ.get("FASTLOGREG_STABLE_ABI") != "0" and not sysconfig.get_config_var(
    "Py_GIL_DISABLED"
)
MACROS = [("NPY_NO_DEPRECATED_API", "NPY_2_0_API_VERSION")]
MACROS += [("Py_LIMITED_API", "0x030E0000")] * STABLE_ABI


def get_compiler_flags(instructions: list[str]) -> list[str]:
    if sys.platform == "win32":
        return [f"/clang:{flag}" for flag in FLAGS + instructions]
    if sys.platform == "darwin":  # a universal2 build compiles for Arm in the same call
        return FLAGS + [item for flag in instructions for item in ("-Xarch_x86_64", flag)]
    return FLAGS + instructions


class BuildKernels(build_ext):
    def get_ext_filename(self, fullname: str) -> str:
        # On 3.15 the default suffix is .abi3-<platform>.so, which 3.14 does not import.
        return re.sub(r"\.abi3-[\w-]+", ".abi3", super().get_ext_filename(fullname))

    def build_extensions(self) -> None:
        if self.compiler.compiler_type == "msvc":
            self.compiler.initialize()
            self.compiler.cc = find_clang_cl()
        super().build_extensions()


def find_clang_cl() -> str:
    default_directory = os.path.expandvars(r"%ProgramFiles%\LLVM\bin")
    compiler = shutil.which("clang-cl") or shutil.which("clang-cl", path=default_directory)
    if not compiler:
        raise SystemExit(
            "fastlogreg needs clang-cl on Windows, since MSVC lacks the vector types."
            " Install LLVM, and put its bin directory on PATH."
        )
    return compiler


extensions = [
    Extension(
        f"fastlogreg._kernels.{name}",
        [f"src/{name}.pyx"],
        include_dirs=["src", np.get_include()],
        depends=glob("src/**/*.h", recursive=True) + glob("src/**/*.pxi", recursive=True),
        extra_compile_args=get_compiler_flags(instructions),
        define_macros=MACROS,
        py_limited_api=STABLE_ABI,
    )
    for name, instructions in INSTRUCTION_SETS.items()
]
directives = {
    "boundscheck": False,
    "wraparound": False,
    "cdivision": True,
    "auto_pickle": False,
}
setup(
    ext_modules=cythonize(extensions, build_dir="build/cython", compiler_directives=directives),
    cmdclass={"build_ext": BuildKernels},
    options={
        "build_ext": {"parallel": os.cpu_count()},
        "bdist_wheel": {"py_limited_api": "cp314"} if STABLE_ABI else {},
    },
)
