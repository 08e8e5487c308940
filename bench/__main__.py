"""Each command prints a table of times that were measured side by side."""

import argparse
import importlib
import platform
import warnings

import fastlogreg

COMMANDS = {
    "real": "the headline: fits of 44 real workloads against the installed peers",
    "tables": "frames, cross-validation, paths, summaries and prediction on real tables",
    "hot-loop": "the hot-loop functions against NumPy and against reading X; draws their chart",
    "sweep": "fits of generated shapes against the installed peers, at equal accuracy",
    "calls": "prediction, frames, paths, cross-validation, summaries, plots and import",
    "formulas": "a formula, its fit and its summary against statsmodels",
    "curves": "bins against an explainable boosting machine on real tables, and their memory",
    "analysis": "the time of each analysis call of Logit, for ten times the rows",
    "absorbed": "fixed effects against pyfixest, and the memory for ten million rows",
    "family": "ordinal and conditional fits with their summaries, against statsmodels",
    "batches": "labels, groups, resamples and candidates against loops over single fits",
    "serving": "one record against scikit-learn's pipeline, and the exports",
    "growth": "time and memory for ten times the rows",
    "large": "Dask against dask-glm, and 12 GB from a memory map and from Parquet",
    "headline": "draws the README's chart from the table of fits in docs/performance.md",
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser("python -m bench", description=__doc__)
    commands = parser.add_subparsers(dest="command", required=True)
    for name, text in COMMANDS.items():
        command = commands.add_parser(name, help=text, description=text)
        command.add_argument(
            "only", nargs="*", help="run only cases whose names contain these words"
        )
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    print(platform.platform(terse=True), platform.machine(), fastlogreg.build_info(), flush=True)
    module = importlib.import_module(f"bench.{arguments.command.replace('-', '_')}")
    module.main(lambda name: not arguments.only or any(word in name for word in arguments.only))
