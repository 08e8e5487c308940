"""Logistic regression that reaches the optimum, fast, with no solver to choose."""

from importlib import import_module
from typing import Any

from . import _kernels, reference
from ._estimators.batch.bootstrap import fit_bootstrap
from ._estimators.batch.group_fits import GroupFits
from ._estimators.batch.groups import fit_groups
from ._estimators.batch.validation import validate_model
from ._estimators.comparison import compare_models, tabulate_models
from ._estimators.conditional import ConditionalLogit
from ._estimators.contributions import Contributions
from ._estimators.cross_validation import LogisticRegressionCV
from ._estimators.logit import Logit
from ._estimators.ordinal import OrdinalLogit
from ._estimators.path import Path, logistic_path
from ._estimators.regression import LogisticRegression
from ._estimators.storage import load_model
from ._estimators.warnings import CollinearityWarning, SeparationWarning
from ._reports.batches import Bootstrap, Scan, Validation
from ._reports.diagnostics import Diagnostics
from ._reports.effects import MarginalEffects, Risks
from ._reports.hypotheses import Anova, Contrast, ModelComparison
from ._reports.likelihood_summaries import ConditionalSummary, OrdinalSummary
from ._reports.model_table import ModelTable
from ._reports.summary import Summary, WaldTest
from ._textbook.cost import cost, cost_and_gradient
from ._textbook.descent import Descent, gradient_descent
from ._textbook.elementwise import log_sigmoid, logistic_loss, sigmoid

__version__ = "0.4.0"
__all__ = [
    "Anova",
    "Bootstrap",
    "CollinearityWarning",
    "ConditionalLogit",
    "ConditionalSummary",
    "Contrast",
    "Contributions",
    "Descent",
    "Diagnostics",
    "GroupFits",
    "LogisticRegression",
    "LogisticRegressionCV",
    "Logit",
    "MarginalEffects",
    "ModelComparison",
    "ModelTable",
    "OrdinalLogit",
    "OrdinalSummary",
    "Path",
    "Risks",
    "Scan",
    "SeparationWarning",
    "Summary",
    "Validation",
    "WaldTest",
    "build_info",
    "compare_models",
    "cost",
    "cost_and_gradient",
    "fit_bootstrap",
    "fit_groups",
    "gradient_descent",
    "load_model",
    "log_sigmoid",
    "logistic_loss",
    "logistic_path",
    "reference",
    "sigmoid",
    "tabulate_models",
    "validate_model",
]


def build_info() -> dict[str, Any]:
    """The `version`, the instruction set in use (`isa`), those `available`, and the `threads`."""
    return {
        "version": __version__,
        "isa": _kernels.ISA,
        "available": list(_kernels.AVAILABLE),
        "threads": _kernels.core.get_thread_count(None),
    }


def __getattr__(name: str) -> Any:
    if name == "plot":  # on first use, since Matplotlib is an extra and slow to import
        return import_module(".plot", __name__)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


# Pickles name a class by its module, and private modules may move.
for _name in __all__:
    if isinstance(globals()[_name], type):
        globals()[_name].__module__ = __name__
