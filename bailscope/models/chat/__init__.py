"""Conversations as tokens, through a model's own template."""
