"""How the engine computes each type of op, and how well that is known."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

import numpy as np

from anescope.engine.arithmetic import composites, rules, tables
from anescope.engine.arithmetic.accumulator import accumulate
from anescope.engine.arithmetic.datapath import load, store
from anescope.findings import Fidelity, Rule
from anescope.interpreter.call import Call
from anescope.interpreter.contraction import Contraction
from anescope.interpreter.values import Array, Value

STUDY = "751K/Apple-Neural-Engine-Microarchitecture-Study-M6"
FORGE = "sbryngelson/ANEForge"
GUIDE = "sbryngelson/ane-guide"
LLMS = "cadamcat/llms-on-apple-neural-engine"

Compute = Callable[[Call, Contraction], tuple[Value, ...]]


@dataclass(frozen=True)
class Emulation:
    """How well an op's arithmetic is known, and from whose measurements."""

    fidelity: Fidelity
    """`exact` gives every recorded value, `approximate` the recorded errors or thresholds, and
    `assumed` has no recording to match."""
    source: str


@dataclass(frozen=True)
class Method:
    compute: Compute
    emulation: Emulation
    departure: Rule
    """What makes its result differ from IEEE fp16's, when nothing has overflowed."""
    contract: Contraction = accumulate

    def __call__(self, call: Call) -> tuple[Value, ...]:
        return self.compute(call, self.contract)


def is_float(value: Value) -> bool:
    return isinstance(value, np.ndarray) and value.dtype.kind == "f"


def with_floats(call: Call, convert: Callable[[Array], Array]) -> Call:
    """The same call, with each float tensor among its arguments converted."""

    def converted(value: Value) -> Value:
        if isinstance(value, tuple):
            return tuple(map(converted, value))
        return convert(value) if is_float(value) else value

    return replace(call, arguments={name: converted(v) for name, v in call.arguments.items()})


def _rounded_once(call: Call, contract: Contraction) -> tuple[Value, ...]:
    results = with_floats(call, load).calculate(contract)
    return tuple(store(result) if is_float(result) else result for result in results)


def _accumulated(call: Call, contract: Contraction) -> tuple[Value, ...]:
    return call.calculate(contract)


def _attention(call: Call, contract: Contraction) -> tuple[Value, ...]:
    return (composites.attention(**with_floats(call, load).arguments, contract=contract),)


def _built(function: Callable[..., Array]) -> Compute:
    return lambda call, _: (np.asarray(function(**with_floats(call, load).arguments)),)


def _looked_up(curve: tables.Curve) -> Compute:
    return lambda call, _: (tables.tabulated(curve, call.arguments["x"]),)


def _reduced(call: Call, _: Contraction) -> tuple[Value, ...]:
    return (composites.reduce(call.op.type, **with_floats(call, load).arguments),)


_Rows = Mapping[str, tuple[Compute, Fidelity, str]]

_PRODUCTS: _Rows = {
    "conv": (_accumulated, "exact", STUDY),
    "linear": (_accumulated, "exact", FORGE),
    "matmul": (_accumulated, "exact", FORGE),
    "conv_quantized": (_accumulated, "assumed", STUDY),
    "conv_transpose": (_accumulated, "assumed", STUDY),
    "einsum": (_accumulated, "assumed", STUDY),
    "scaled_dot_product_attention": (_attention, "assumed", STUDY),
}
_ROUNDINGS: _Rows = {
    "add": (_rounded_once, "exact", STUDY),
    "sub": (_rounded_once, "exact", STUDY),
    "mul": (_rounded_once, "exact", STUDY),
    "relu": (_rounded_once, "exact", GUIDE),
    "maximum": (_rounded_once, "exact", GUIDE),
    "square": (_rounded_once, "exact", GUIDE),
    "real_div": (_built(composites.real_div), "assumed", GUIDE),
    "quantize": (_built(composites.quantize), "approximate", LLMS),
    "reduce_sum": (_reduced, "approximate", FORGE),
    "reduce_mean": (_reduced, "approximate", FORGE),
    "reduce_l1_norm": (_reduced, "assumed", FORGE),
    "reduce_l2_norm": (_reduced, "assumed", FORGE),
    "reduce_sum_square": (_reduced, "assumed", FORGE),
    "softmax": (_built(composites.softmax), "approximate", FORGE),
    "layer_norm": (_built(composites.layer_norm), "assumed", FORGE),
    "instance_norm": (_built(composites.instance_norm), "assumed", FORGE),
    "batch_norm": (_built(composites.batch_norm), "assumed", FORGE),
    "l2_norm": (_built(composites.l2_norm), "assumed", FORGE),
}
_TABLES: _Rows = {
    "sigmoid": (_looked_up(tables.sigmoid), "approximate", STUDY),
    "tanh": (_looked_up(tables.tanh), "approximate", STUDY),
    "erf": (_looked_up(tables.erf), "approximate", STUDY),
    "gelu": (_built(composites.gelu), "approximate", STUDY),
    "silu": (_looked_up(tables.silu), "approximate", STUDY),
    "sin": (_looked_up(tables.sin), "approximate", STUDY),
    "exp": (_looked_up(tables.exp), "approximate", STUDY),
    "log": (_built(composites.log), "approximate", STUDY),
    "sqrt": (_looked_up(tables.sqrt), "approximate", STUDY),
    "rsqrt": (_built(composites.rsqrt), "approximate", STUDY),
    "inverse": (_built(composites.inverse), "approximate", STUDY),
    "cos": (_looked_up(tables.cos), "assumed", STUDY),
    "exp2": (_looked_up(tables.exp2), "assumed", STUDY),
    "scaled_tanh": (_built(composites.scaled_tanh), "assumed", STUDY),
    "reduce_log_sum": (_reduced, "assumed", STUDY),
    "reduce_log_sum_exp": (_reduced, "approximate", "apple/coremltools#2690"),
    "softplus": (_looked_up(tables.softplus), "approximate", "apple/coremltools#2687"),
    "softplus_parametric": (
        _built(composites.softplus_parametric),
        "assumed",
        "apple/coremltools#2687",
    ),
}

METHODS: Mapping[str, Method] = {
    op_type: Method(compute, Emulation(fidelity, source), departure)
    for rows, departure in (
        (_PRODUCTS, rules.DROPPED_PRODUCTS),
        (_ROUNDINGS, rules.ENGINE_ROUNDING),
        (_TABLES, rules.TABLE_ERROR),
    )
    for op_type, (compute, fidelity, source) in rows.items()
}
ROUNDED_ONCE = Method(_rounded_once, Emulation("assumed", STUDY), rules.ENGINE_ROUNDING)
"""For every other op that calculates: wide inside, and stored as the engine stores."""
