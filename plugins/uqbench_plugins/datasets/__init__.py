"""Sources of labelled data."""
