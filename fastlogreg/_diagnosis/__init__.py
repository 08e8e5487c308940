"""Checks whether the unpenalised columns have a unique, finite maximum-likelihood estimate."""
