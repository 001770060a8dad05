"""What users touch: estimators, files, reports and commands."""
