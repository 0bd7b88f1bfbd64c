"""Sources of sampled predictions."""
