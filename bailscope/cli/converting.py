"""The command that carries directions between bailscope and other tools."""

from collections.abc import Sequence
from typing import Any

import bailscope
from bailscope.cli.parser import Parser


def convert(parser: Parser) -> None:
    """rewrite directions for another tool, or for bailscope"""

    def run(source: str, destination: str, layers: Sequence[int] = (), **given: Any) -> None:
        files, read_as = bailscope.directions, given.get("read_as")
        found = [files.load(source, layer=each, format=read_as) for each in layers]
        found = found or files.load_layers(source, format=read_as)
        files.export(found, destination, format=given.get("to"))
        print(f"Saved bailscope's layers {[each.layer for each in found]} in {destination}")

    parser.examples("convert mine.safetensors mine.gguf", "convert their.gguf one.pt --layers 12")
    add, formats = parser.add_argument, "bailscope, gguf, tensor, persona_vectors, steering_vectors"
    add("source", metavar="IN", help="a .safetensors, .gguf or .pt file")
    add("destination", metavar="OUT", help="a new file")
    add("--layers", metavar="N", type=int, nargs="+", help="N is block N's input (default: all)")
    add("--from", dest="read_as", metavar="FORMAT", help=f"{formats} (default: by its name)")
    add("--to", metavar="FORMAT", help="likewise, for OUT")
    parser.set_defaults(run=run)
