"""Chat rendering, prefix packing and the torch engine."""
