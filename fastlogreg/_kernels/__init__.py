"""The compiled kernels, in the widest instruction set that this CPU supports."""

import os
from importlib import import_module
from typing import Any

_baseline = import_module(f"{__name__}.baseline")

AVAILABLE = ("baseline", "avx2", "avx512")[: _baseline.detect_instruction_set() + 1]
ISA = os.environ.get("FASTLOGREG_ISA") or AVAILABLE[-1]
if ISA not in AVAILABLE:
    raise ValueError(f"FASTLOGREG_ISA is {ISA!r}, but this CPU supports {', '.join(AVAILABLE)}")

core: Any = import_module(f"{__name__}.{ISA}")
