"""Summaries, plots, pages and ArviZ."""
