"""Skills and a bounded context for agent frameworks. Each module imports only its framework."""
