"""Compares a model with its source: another Core ML model, or PyTorch."""
