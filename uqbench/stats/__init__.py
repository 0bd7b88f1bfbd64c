"""Intervals, ties and thresholds: arithmetic on per-sample arrays."""
