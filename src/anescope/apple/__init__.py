"""Everything that needs Apple hardware: thin capture steps, and pure parsers for their output."""
