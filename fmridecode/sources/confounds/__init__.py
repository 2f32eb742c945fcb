"""Confound tables, head motion, and the choice of regressors and censored volumes."""
