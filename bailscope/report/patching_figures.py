"""The maps of a patching run."""
