"""Results to the terminal, JSON and HTML. Computes nothing."""
