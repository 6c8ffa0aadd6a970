"""The text that a model receives: the catalog, instructions, files and suggestions."""
