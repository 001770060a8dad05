"""What lies beneath the states: correlated noise, a drift, a cycle, or each subject's own level."""
