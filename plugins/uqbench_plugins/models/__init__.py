"""Base models and meta-models."""
