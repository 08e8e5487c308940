"""The benchmarks behind docs/performance.md. Run `python -m bench --help`."""

import os

# These override OpenBLAS's CPU detection, which would slow the peers. NumPy reads them on import.
for name in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"):
    os.environ.pop(name, None)
