"""Items: reading them, the built-in ones, and splitting them by cluster."""

from bailscope.data.items import Item, builtin_conversations, builtin_transcripts, read_items
from bailscope.data.splits import Splits, sample, split

__all__ = [
    "Item",
    "Splits",
    "builtin_conversations",
    "builtin_transcripts",
    "read_items",
    "sample",
    "split",
]
