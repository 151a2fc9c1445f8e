"""Tests and benchmarks on an iPhone, an iPad or a simulator.

`jobs` and `project` write an Xcode project around the sources in `swift/`; `xcode` builds and runs
it; `results` reads what it measured. Only `devices` and `xcode` need a Mac.
"""

from anescope.apple.device.results import Results, read_results

__all__ = ["Results", "read_results"]
