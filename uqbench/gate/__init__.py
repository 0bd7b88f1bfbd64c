"""A threshold with a bounded risk, and all that is needed to apply it elsewhere."""
