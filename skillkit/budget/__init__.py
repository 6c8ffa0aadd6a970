"""The token report of a set of skills, and its renderers."""
