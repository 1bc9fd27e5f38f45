"""Copies of a model on Ray workers."""
