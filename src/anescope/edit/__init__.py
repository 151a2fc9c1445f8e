"""Graph to graph: expose, extract, promote and rewrite."""
