"""Calls to model providers: the HTTP client, credentials and wire formats."""
