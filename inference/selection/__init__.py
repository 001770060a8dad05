"""The search over sizes, and the rule that picks one."""
