"""Priors and posteriors over probability vectors."""
