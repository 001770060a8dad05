"""The estimators, and the fits of users' own programs."""
