"""Skills on disk: the record, parsing, discovery and watching."""
