"""Confining a process: the policy, its backends, resource limits and process control."""
