"""Holds a command's JSON to the schema that ships for it."""

import json
from functools import cache
from importlib.resources import files

from jsonschema import Draft202012Validator
from jsonschema.exceptions import best_match
from referencing import Registry, Resource

SCHEMAS = {
    file.name: json.loads(file.read_text(encoding="utf-8"))
    for file in (files("anescope.report") / "schemas").iterdir()
}


@cache
def validator(name):
    resources = ((file, Resource.from_contents(schema)) for file, schema in SCHEMAS.items())
    return Draft202012Validator(SCHEMAS[name], registry=Registry().with_resources(resources))


def violation(document):
    """What is wrong with it, or None."""
    name = "error" if "error" in document else document["command"].replace(" ", "-")
    error = best_match(validator(f"{name}.json").iter_errors(document))
    return error and f"{name}.json, at {error.json_path}: {error.message[-300:]}"
