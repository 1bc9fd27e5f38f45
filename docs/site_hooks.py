"""MkDocs calls these to add the API reference, and the files that the manual links to."""

import inspect
import re
import runpy
from pathlib import Path

from mkdocs.structure.files import File

import bailscope

ROOT = Path(__file__).parents[1]

PACKAGES = {"bailscope": bailscope} | {
    f"bailscope.{name}": getattr(bailscope, name)
    for name in bailscope.__all__
    if inspect.ismodule(getattr(bailscope, name))
}


def on_config(config):
    config.nav.append({"API reference": [f"api/{name}.md" for name in PACKAGES]})


def on_files(files, config):
    public = runpy.run_path(str(ROOT / "tests/helpers/surface.py"))["promised"]()
    for name, package in PACKAGES.items():
        entries = "".join(entry(name, each, public) for each in package.__all__)
        page = f"# {name}\n\n{package.__doc__}\n\n{entries}"
        files.append(File.generated(config, f"api/{name}.md", content=page))
    pages = "".join(page.read_text("utf-8") for page in ROOT.glob("docs/*.md"))
    for path in set(re.findall(r"\]\(\.\./([^)]+)\)", pages)):
        files.append(File.generated(config, f"files/{path}", abs_src_path=str(ROOT / path)))


def on_page_markdown(markdown, **_):
    return markdown.replace("](../", "](files/")


def entry(package, name, public):
    """Of a class, only the members that are promised."""
    value = getattr(PACKAGES[package], name)
    if not (inspect.isclass(value) or inspect.isfunction(value)):
        return ""
    owner = f"{package}.{name}."
    members = [path.removeprefix(owner) for path in public if path.startswith(owner)]
    options = f"heading: {name}\n      toc_label: {name}\n      members: {members}"
    return f"::: {value.__module__}.{value.__qualname__}\n    options:\n      {options}\n\n"
