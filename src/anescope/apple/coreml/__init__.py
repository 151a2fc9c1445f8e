"""Core ML itself as a runner, and recordings of it that replay on any machine."""

from anescope.apple.coreml.capture import Capture, Hardware, Setup
from anescope.apple.coreml.recording import Recording, read_recording
from anescope.apple.coreml.runner import CoreMLRunner

__all__ = ["Capture", "CoreMLRunner", "Hardware", "Recording", "Setup", "read_recording"]
