"""Other ways to write the same mathematics, which 16 bits and the Neural Engine can compute.

A rewrite only proposes. Whether it keeps the function, and whether it helps, is for experiment.
"""

from anescope.edit.rewrites import (
    activations,
    epsilons,
    exponentials,
    integers,
    masks,
    norms,
    rules,
    scales,
    variances,
)
from anescope.edit.rewrites.rewrite import Evidence, Proposal, Rewrite, patching

__all__ = ["MENDS", "REWRITES", "Evidence", "Proposal", "Rewrite"]

_FINITE_MASK = Rewrite(rules.FINITE_MASK, patching(masks.finite_masks))
_SAFE_EPSILON = Rewrite(rules.SAFE_EPSILON, patching(epsilons.safe_epsilons))

MENDS = (
    _FINITE_MASK,
    Rewrite(rules.RESTORED_EPSILON, patching(epsilons.restored_epsilons)),
    _SAFE_EPSILON,
)
"""For damage that is in the file at any precision. These change the fp32 function, on purpose."""

REWRITES = (
    Rewrite(rules.WIDE_INTEGERS, integers.wide_integers),
    _FINITE_MASK,
    Rewrite(rules.SCALED_STREAM, patching(scales.scaled_streams)),
    Rewrite(rules.CENTRED_VARIANCE, patching(variances.centred_variances)),
    Rewrite(rules.RESCALED_NORM, patching(norms.rescaled_norms)),
    Rewrite(rules.STABLE_SOFTPLUS, patching(activations.stable_softplus)),
    Rewrite(rules.STABLE_LOG_SOFTMAX, patching(exponentials.stable_log_softmax)),
    Rewrite(rules.SHIFTED_EXP, patching(exponentials.shifted_exponentials)),
    Rewrite(rules.CAPPED_EXP, patching(exponentials.capped_exponentials)),
    _SAFE_EPSILON,
    Rewrite(rules.MOVED_SCALE, patching(scales.moved_scales)),
    Rewrite(rules.FINER_TABLE, patching(activations.finer_tables), engine_only=True),
    Rewrite(rules.LIFTED_SCALE, patching(scales.lifted_scales)),
)
"""In the order in which to try them: those that hold for every input before those that are tuned,
except that a stream must fit before the norms that read it can."""
