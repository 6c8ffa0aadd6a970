"""Trigger tests, which check that a request loads the right skill, and description rewriting."""
