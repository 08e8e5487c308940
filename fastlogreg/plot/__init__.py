"""Pictures of fitted models. Each function takes `ax=None` and returns the Matplotlib axes."""

try:
    import matplotlib  # noqa: F401
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(
        "fastlogreg.plot needs Matplotlib. Install it with: pip install matplotlib",
        name="matplotlib",
    ) from error

from ._boundary import decision_boundary
from ._effects import influence, partial_effect
from ._learning import learning_curve
from ._odds import odds_ratios
from ._paths import path, validation_curve
from ._probabilities import calibration, roc_curve, thresholds

__all__ = [
    "calibration",
    "decision_boundary",
    "influence",
    "learning_curve",
    "odds_ratios",
    "partial_effect",
    "path",
    "roc_curve",
    "thresholds",
    "validation_curve",
]
