"""Estimators and paths: labels, names and scikit-learn's conventions."""
