"""How the engine computes each type of op, and how well that is known."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial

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

Compute = Callable[[Call, Contraction], tuple[Value, ...]]


@dataclass(frozen=True)
class Emulation:
    """`exact` matches every recorded value, `approximate` the size of the recorded error, and
    `assumed` has no recording to match."""

    fidelity: Fidelity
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


def _group(
    fidelity: Fidelity, source: str, departure: Rule, **computes: Compute
) -> dict[str, Method]:
    emulation = Emulation(fidelity, source)
    return {type: Method(compute, emulation, departure) for type, compute in computes.items()}


def _reductions(*op_types: str) -> dict[str, Compute]:
    return {type: _built(composites.reduction(type)) for type in op_types}


_products = partial(_group, departure=rules.DROPPED_PRODUCTS)
_rounding = partial(_group, departure=rules.ENGINE_ROUNDING)
_tables = partial(_group, departure=rules.TABLE_ERROR)

ROUNDED_ONCE = Method(_rounded_once, Emulation("assumed", STUDY), rules.ENGINE_ROUNDING)
"""For every op that calculates and is not listed: wide inside, and stored as the engine stores."""

METHODS: Mapping[str, Method] = {
    **_products("exact", f"{STUDY}; {FORGE}", conv=_accumulated, matmul=_accumulated),
    **_products("exact", STUDY, linear=_accumulated),
    **_products(
        "assumed",
        STUDY,
        conv_transpose=_accumulated,
        conv_quantized=_accumulated,
        einsum=_accumulated,
        scaled_dot_product_attention=_attention,
    ),
    **_rounding("exact", STUDY, **dict.fromkeys(("add", "sub", "mul"), _rounded_once)),
    **_rounding("exact", GUIDE, **dict.fromkeys(("relu", "maximum", "square"), _rounded_once)),
    **_rounding(
        "approximate", "cadamcat/llms-on-apple-neural-engine", quantize=_built(composites.quantize)
    ),
    **_rounding(
        "approximate",
        FORGE,
        softmax=_built(composites.softmax),
        **_reductions("reduce_sum", "reduce_mean"),
    ),
    **_rounding(
        "assumed",
        f"{FORGE}; {GUIDE}",
        real_div=_built(composites.real_div),
        layer_norm=_built(composites.layer_norm),
        instance_norm=_built(composites.instance_norm),
        batch_norm=_built(composites.batch_norm),
        l2_norm=_built(composites.l2_norm),
        **_reductions("reduce_l1_norm", "reduce_l2_norm", "reduce_sum_square"),
    ),
    **_tables(
        "approximate",
        STUDY,
        sigmoid=_looked_up(tables.sigmoid),
        tanh=_looked_up(tables.tanh),
        erf=_looked_up(tables.erf),
        gelu=_built(composites.gelu),
        silu=_looked_up(tables.silu),
        sin=_looked_up(tables.sin),
        exp=_looked_up(tables.exp),
        log=_built(composites.log),
        sqrt=_looked_up(tables.sqrt),
        rsqrt=_built(composites.rsqrt),
        inverse=_built(composites.inverse),
    ),
    **_tables(
        "assumed",
        STUDY,
        cos=_looked_up(tables.cos),
        exp2=_looked_up(tables.exp2),
        scaled_tanh=_built(composites.scaled_tanh),
        **_reductions("reduce_log_sum"),
    ),
    **_tables("approximate", "apple/coremltools#2687", softplus=_looked_up(tables.softplus)),
    **_tables(
        "assumed",
        "apple/coremltools#2687",
        softplus_parametric=_built(composites.softplus_parametric),
    ),
    **_tables("approximate", "apple/coremltools#2690", **_reductions("reduce_log_sum_exp")),
}
