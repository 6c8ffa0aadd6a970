"""Token counters and the model table."""
