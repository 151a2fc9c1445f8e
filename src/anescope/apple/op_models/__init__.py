"""A seeded suite of small models that asks a real chip what it supports and how it computes.

`operators` has a recipe for each op type and `probes` one for each rule of the engine's arithmetic.
`recipe` turns one into a model, and `suite` writes them all as a device project.
"""
