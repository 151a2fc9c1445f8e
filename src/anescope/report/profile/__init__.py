"""A profile in the terminal and as JSON."""

from anescope.report.profile.data import functions_json, to_json
from anescope.report.profile.view import show, show_functions

__all__ = ["functions_json", "show", "show_functions", "to_json"]
