"""Folds, cross-validation, metrics, intervals, permutations, group tests and corrections."""
