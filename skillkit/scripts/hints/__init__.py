"""Hints, which give the likely cause of a failed run and its exact remedy."""
