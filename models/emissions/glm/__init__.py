"""Generalised linear models: counts, categories and positive values that depend on covariates."""
