"""Numbers that judge a model or a scorer."""
