"""Kinds of prediction problem."""
