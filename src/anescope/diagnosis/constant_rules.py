"""Faults that show in a model's constants, with no input."""

from __future__ import annotations

from anescope.findings import rule

INFINITE_WEIGHT = rule(
    "infinite-weight",
    title="A weight is infinite or NaN",
    explanation="""A weight above 65,504 becomes infinity when it is stored as fp16. No activation
        need show it: an infinite running variance only makes its channel go flat.""",
    remedy="""Export from fp32 weights, and fold a batch norm into the layer before it so that its
        statistics are never stored.""",
    source="IEEE 754 binary16",
)
ZERO_TIMES_INFINITY = rule(
    "zero-times-infinity",
    title="A mask is multiplied by infinity",
    explanation="""(1 - mask) * finfo(float32).min is a common way to make an attention mask. In
        fp16 that factor becomes -inf, so each position that the mask keeps gets 0 * -inf, which is
        NaN. The Neural Engine gives 0 instead, so the model may work there and nowhere else.""",
    remedy="Mask with -1e4, which fp16 holds and softmax still turns into zero.",
    source="apple/ml-ane-transformers; unum-cloud/UForm, issue 50",
)
VANISHED_EPSILON = rule(
    "vanished-epsilon",
    title="An epsilon is stored as zero",
    explanation="""A guard such as 1e-12 is 0 in fp16, so it guards nothing. The model works until
        an input holds padding or silence, and then divides zero by zero.""",
    remedy="Use an epsilon that fp16 can hold, such as 1e-4 or at least 6e-8.",
    source="pytorch/pytorch, issue 32137",
)
ROUNDED_CONSTANT = rule(
    "rounded-constant",
    title="A constant lost its value in fp16",
    explanation="""The converter stores every constant as fp16, and raises one that would vanish to
        6e-8. That is harmless until an input comes as close to zero as an epsilon of 1e-10, a
        weight is that small itself, or a late position multiplies a rounded frequency. The file no
        longer holds the value, so only a comparison with the source can show this.""",
    remedy="""Keep this op in fp32 at conversion, with an op_selector, or rescale the source so that
        the constant lies between 6e-5 and 65,504.""",
    source="coremltools' FP16ComputePrecision pass",
)
