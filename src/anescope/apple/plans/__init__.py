"""Plans that were recorded on Apple hardware, in the formats that its tools leave behind."""

from anescope.apple.plans.reading import read_plan

__all__ = ["read_plan"]
