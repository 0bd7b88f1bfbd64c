"""From a config to its jobs, and where they run."""
