"""Ways to rank predictions by trust."""
