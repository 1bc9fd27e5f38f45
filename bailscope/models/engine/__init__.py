"""Passes of a network over tokens, with edits in place. It knows nothing of text."""
