"""The semi-supervised benchmark."""
