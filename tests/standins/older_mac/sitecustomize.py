"""Makes a Mac too old for a live profile, in the programs that a test starts.

It stays a Mac, because coremltools does not import on one that has no version.
"""

import platform

real = platform.mac_ver
platform.mac_ver = lambda: ("14.3", *real()[1:]) if real()[0] else real()
