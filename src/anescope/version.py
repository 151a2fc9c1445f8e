__version__ = "0.1.0"

SCHEMA_VERSION = 1
"""Of every command's JSON. Raised only with a migration: saved reports must keep opening."""
