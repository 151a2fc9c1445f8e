"""Inputs that a repair was not tuned on."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from anescope.diagnosis.stress import variations
from anescope.diagnosis.trial import Trial
from anescope.formats.inputs import Sample, generate_inputs
from anescope.formats.inputs.roles import role_of
from anescope.formats.inputs.slots import Slot, input_slots
from anescope.graph import DType, Function
from anescope.interpreter import half
from anescope.interpreter.values import Array

_NOISE = 0.1


def other_trials(trial: Trial, seed: int) -> Iterator[Trial]:
    """The trial perturbed, generated inputs of the same shapes, and the variations of real use.

    Any seed but 1 varies the perturbed trial, so that each seed's inputs are new.
    """
    function, last = trial.function, trial.calls[-1]
    random = np.random.default_rng(seed)
    tag = "" if seed == 1 else f" (seed {seed})"
    calls = tuple(_perturbed(function, call, random, tag) for call in trial.calls)
    perturbed = replace(trial, calls=calls)
    if any(not np.array_equal(last.tensors[n], v) for n, v in calls[-1].tensors.items()):
        yield perturbed
    if last.tensors:
        shapes = {name: tensor.shape for name, tensor in last.tensors.items()}
        flexible = {f.name: shapes[f.name] for f in function.signature.inputs if f.flexible}
        generated = generate_inputs(function, seed=seed, shapes=flexible)
        yield replace(trial, calls=(replace(generated, name=f"generated{tag}"),))
    yield from variations(function, trial if seed == 1 else perturbed)


def _perturbed(function: Function, call: Sample, random: np.random.Generator, tag: str) -> Sample:
    slots = input_slots(function)
    tensors = {
        name: _varied(function, slots[name], value, random) for name, value in call.tensors.items()
    }
    return Sample(f"{call.name}, perturbed{tag}", tensors, generated=call.generated)


def _varied(function: Function, slot: Slot, value: Array, random: np.random.Generator) -> Array:
    """Tokens in another order, or a signal with noise. Masks, positions and zeros stay."""
    kind = role_of(function, slot).kind
    if kind == "ids" and value.ndim:
        return random.permuted(value, axis=-1)
    if value.dtype.kind != "f" or kind not in ("normal", "audio", "image", "positive"):
        return value
    if not np.isfinite(value).all() or np.unique(value).size <= 2:
        return value
    spread = _NOISE * np.minimum(np.abs(value), value.std())
    noisy = value + spread * random.standard_normal(value.shape, np.float32)
    noisy = np.clip(noisy, value.min(), value.max()) if kind == "image" else noisy
    fits = slot.type.dtype is DType.FP16 and np.abs(noisy).max() < half.MAX
    return half.rounded(noisy) if fits else noisy
