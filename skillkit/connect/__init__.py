"""Registering the server with an assistant."""
