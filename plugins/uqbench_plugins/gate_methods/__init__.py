"""Ways to set a gate's thresholds."""
