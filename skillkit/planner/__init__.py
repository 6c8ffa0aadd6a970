"""Plans: what a prompt layout costs in tokens, money and memory."""
