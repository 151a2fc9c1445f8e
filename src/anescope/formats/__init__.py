"""Files to graph and back: packages, compiled models, MIL text, weights and inputs."""

from anescope.formats.loader import as_model, load
from anescope.formats.locating import locate
from anescope.formats.text_reader import parse_program

__all__ = ["as_model", "load", "locate", "parse_program"]
