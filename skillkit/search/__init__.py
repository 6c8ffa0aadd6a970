"""Search: the analyzer, the index and the ranking of skills for a query."""
