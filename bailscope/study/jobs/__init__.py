"""The commands that run into a folder. Each is a recipe for `study.runner`."""
