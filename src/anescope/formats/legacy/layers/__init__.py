"""What each layer of a NeuralNetwork becomes, in one module for each family.

The comments of `NeuralNetwork.proto` in apple/coremltools are the layers' specification.
"""

from anescope.formats.legacy.layers import (
    creation,
    dense,
    elementwise,
    indexing,
    layout,
    recurrent,
    spatial,
)

__all__ = ["creation", "dense", "elementwise", "indexing", "layout", "recurrent", "spatial"]
