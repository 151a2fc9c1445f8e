"""Find out why a Core ML model is wrong or slow on Apple's Neural Engine."""

from anescope.version import __version__

__all__ = ["__version__"]
