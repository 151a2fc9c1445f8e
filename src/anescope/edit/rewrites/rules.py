"""The edits that `fix` can make. Each remedy is the same edit in the source, before conversion."""

from anescope.findings import rule

_IEEE = "IEEE 754 binary16"
_FORGE = "Anemll/anemll-forge, ANE_DELTANET_NUMERICS.md (M6)"

RESCALED_NORM = rule(
    "rescaled-norm",
    title="Divide each row by its largest value before squaring",
    explanation="""A norm does not change when its input is scaled, as long as epsilon is scaled by
        the square. With each row's own maximum as the scale, no square passes 1, so loud rows
        cannot overflow and quiet ones cannot vanish, whatever the input.""",
    remedy="""s = x.abs().amax(-1, keepdim=True).clamp(min=eps**0.5); x = x / s;
        eps = (eps**0.5 / s).square(); y = x * (x.square().mean(-1, keepdim=True) + eps).rsqrt()""",
    source=f"{_IEEE}; apple/coremltools#2821, on scaling epsilon",
)
FINITE_MASK = rule(
    "finite-mask",
    title="Mask with -1e4",
    explanation="""Softmax turns -1e4 into zero just as it does -inf, but -1e4 can be multiplied by
        zero, added to another mask and subtracted from itself.""",
    remedy="""mask = (1 - keep) * -1e4, in place of -inf, -1e9 or torch.finfo(dtype).min; for a mask
        that is passed in, mask.clamp(min=-1e4)""",
    source="apple/ml-ane-transformers",
)
SAFE_EPSILON = rule(
    "safe-epsilon",
    title="Guard a divisor with a floor that fp16 can hold",
    explanation="""A guard below 3e-8 is stored as 0, and the reciprocal of one below 1.5e-5 is
        infinite. With a floor that fp16 can hold, a row of zeros gives zeros.""",
    remedy="y = x / d.clamp(min=2**-14), or pass eps=2**-14 to the function that divides",
    source=f"{_IEEE}; pytorch/pytorch#32137",
)
RESTORED_EPSILON = rule(
    "restored-epsilon",
    title="Scale the epsilon of a converted RMSNorm",
    explanation="""The converter divides the input of torch.nn.RMSNorm by its largest value but
        leaves epsilon as it is, which multiplies epsilon by the square of that value, and makes a
        row of zeros 0/0. This edit scales epsilon too, and gives the divisor a floor.""",
    remedy=f"In place of torch.nn.RMSNorm: {RESCALED_NORM.remedy}",
    source="apple/coremltools#2821 and #2822",
)
SHIFTED_EXP = rule(
    "shifted-exp",
    title="Subtract the maximum before the exponential",
    explanation="""A common factor cancels in a ratio of exponentials, and becomes a term after a
        logarithm. With the maximum taken out, every exponential is at most 1.""",
    remedy="""m = x.amax(dim, keepdim=True); e = (x - m).exp(); then e / e.sum(dim, keepdim=True),
        or e.sum(dim, keepdim=True).log() + m""",
    source="apple/coremltools#2690 and #2726",
)
CAPPED_EXP = rule(
    "capped-exp",
    title="Cap the argument of an exponential whose large results do not matter",
    explanation="""Some exponentials overflow only where their result is masked away or has long
        saturated a ratio, and 0 * inf and inf / inf are NaN. A cap keeps them finite. It is kept
        only if the fp32 outputs do not notice it.""",
    remedy="e = x.clamp(max=10).exp()",
    source=_IEEE,
)
STABLE_LOG_SOFTMAX = rule(
    "stable-log-softmax",
    title="Take log-probabilities without forming the probabilities",
    explanation="""The converter writes log_softmax as softmax and then log, and a probability below
        3e-8 is 0 in fp16. The shifted scores less the log of their sum need no small number.""",
    remedy="x = x - x.amax(dim, keepdim=True); y = x - x.exp().sum(dim, keepdim=True).log()",
    source="apple/coremltools#2726 and #2728",
)
STABLE_SOFTPLUS = rule(
    "stable-softplus",
    title="Write softplus so that its exponential is at most 1",
    explanation="""log(1 + exp(x)) overflows from 11.09, and the Neural Engine's own softplus gives
        0 above 10.4. Taking relu(x) out leaves the exponential of a negative number. The same form
        serves mish and the log of a sigmoid.""",
    remedy="y = x.relu() + (1 + (-x.abs()).exp()).log()",
    source=f"{_FORGE}; apple/coremltools#2687 (M4)",
)
FINER_TABLE = rule(
    "finer-table",
    title="Write an activation through tanh or erf",
    explanation="""The Neural Engine's tables for silu, gelu and sigmoid are coarse, and those for
        silu and gelu miss 0 at 0. The tables for tanh and erf are finer, and multiplying by x makes
        the error shrink with x.""",
    remedy="""h = 0.5 * x; silu = h + h * h.tanh(); gelu = h + h * (x * 0.5**0.5).erf();
        sigmoid = 0.5 + 0.5 * h.tanh()""",
    source=_FORGE,
)
CENTRED_VARIANCE = rule(
    "centred-variance",
    title="Subtract the mean before squaring",
    explanation="""E[x²] - E[x]² loses every digit that the two terms share. The mean of the squared
        deviations is the same number, and cancels nothing.""",
    remedy="variance = (x - x.mean(dim, keepdim=True)).square().mean(dim)",
    source=_IEEE,
)
SCALED_STREAM = rule(
    "scaled-stream",
    title="Scale a residual stream down, through the weights",
    explanation="""Every layer that adds to the stream has its weights divided by one power of two.
        The norms that read the stream cancel the factor. It is chosen from the values that were
        seen, so that they stay eight times below the end of fp16.""",
    remedy="""With k the factor: divide the stream's first value, and the weight and bias of each
        layer that adds to it, by k, and the eps of each norm that reads it by k**2""",
    source="Anemll/Anemll, docs/GEMMA3_FP16_SCALING.md",
)
MOVED_SCALE = rule(
    "moved-scale",
    title="Scale down before a product or a sum, and back up after it",
    explanation="""A power of two passes exactly through products, sums and roots. It goes into a
        weight or a constant where there is one, and comes out again where the value fits. It is
        chosen from the values that were seen, so that they stay eight times below the end of fp16
        and four times below that of the Neural Engine's accumulator.""",
    remedy="""With k the factor: ((q / k) @ keys) * (scale * k) for a product, or (x / k).sum(dim) /
        (n / k) for a sum. If scores are too large even then, subtract their maximum before * k""",
    source=f"{_IEEE}; 751K/Apple-Neural-Engine-Microarchitecture-Study-M6, notes/numerics.md",
)
LIFTED_SCALE = rule(
    "lifted-scale",
    title="Scale small values up before a product, and back down after it",
    explanation="""fp16 loses digits below 6.1e-5, and the Neural Engine rounds each term of a
        matrix product to a multiple of 1.5e-5. A power of two lifts the terms clear of both. It is
        chosen from the values that were seen, so that they stay far below any limit.""",
    remedy="With k the factor: ((p * k) @ v) / k; for a layer, multiply its weight and bias by k",
    source="cadamcat/llms-on-apple-neural-engine, attention-product-precision",
)
WIDE_INTEGERS = rule(
    "wide-integers",
    title="Give narrowed integers their 32 bits back",
    explanation="""The converter narrows integers around gather and topk without knowing their
        range. Those that do not fit become int32 again, which runs on the CPU.""",
    remedy="""pipeline = ct.PassPipeline.DEFAULT;
        pipeline.remove_passes({"common::add_int16_cast"});
        ct.convert(..., pass_pipeline=pipeline)""",
    source="coremltools' add_int16_cast pass",
)
KEPT_IN_FP32 = rule(
    "kept-in-fp32",
    title="Compute a few ops in fp32",
    explanation="""The last resort, since the Neural Engine runs no fp32 op. The ops at fault are
        widened together with those that read their results, up to where the value fits fp16
        again.""",
    remedy="Pass an op_selector to ct.transform.FP16ComputePrecision that is false for these ops",
    source="coremltools' guide, Typed Execution",
)
