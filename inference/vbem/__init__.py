"""The closed-form loop, its starts and its hyperparameters."""
