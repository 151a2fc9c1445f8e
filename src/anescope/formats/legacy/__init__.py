"""Every kind of model but a lone ML Program: older networks, pipelines and classical models."""
