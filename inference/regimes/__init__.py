"""Regimes: from a series to counts of its patterns, a chain over those, and its change points."""
