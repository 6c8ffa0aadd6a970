"""Validation of skills: the rules, their fixes and the machine-readable reports."""
