"""One kernel for each MIL op, grouped by family. Importing this package registers them all.

The specification is the docstrings in coremltools' `converters/mil/mil/ops/defs`. A kernel raises
ValueError for arguments that make no sense, and the executor names the op.
"""

from anescope.interpreter.kernels import (  # noqa: F401
    activations,
    compression,
    containers,
    convolution,
    creation,
    detection,
    elementwise,
    indexing,
    linear,
    normalization,
    pooling,
    recurrent,
    reductions,
    resizing,
    sampling,
    shapes,
)
