"""Instruments: record a trace on a Mac, and summarise its export anywhere."""
