"""Checks a wheel's tag, size and contents: python .ci/check_wheel.py WHEEL."""

import sys
from pathlib import Path
from zipfile import ZipFile

MAX_WHEEL_BYTES = 3_000_000

wheel = Path(sys.argv[1])
size = wheel.stat().st_size
with ZipFile(wheel) as archive:
    actual = {n for n in archive.namelist() if ".dist-info/" not in n and not n.endswith("/")}

root = Path(__file__).parents[1]
patterns = ("*.py", "*.pyi", "py.typed")
expected = {
    p.relative_to(root).as_posix() for g in patterns for p in root.glob(f"fastlogreg/**/{g}")
}
# Python 3.14 imports no other stable-ABI suffix.
expected |= {f"fastlogreg/_kernels/{p.stem}.abi3.so" for p in root.glob("src/*.pyx")}

assert "-cp314-abi3-manylinux" in wheel.name, f"{wheel.name} is not a manylinux stable-ABI wheel"
assert size < MAX_WHEEL_BYTES, f"the wheel has {size:,} bytes"
assert actual == expected, f"missing: {expected - actual}; unexpected: {actual - expected}"
print(f"{wheel.name}: {size:,} bytes, {len(actual)} files")
