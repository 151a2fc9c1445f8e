"""Runs a graph with NumPy. Kernels calculate; a numerics policy rounds and accumulates."""
