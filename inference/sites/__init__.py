"""Fitting any program site by site: in closed form where a site has one, and otherwise by gradients."""
