"""From scored samples to ranked tables."""
