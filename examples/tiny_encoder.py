"""Builds a small model with a common fault: `python examples/tiny_encoder.py FOLDER`.

Like many transformers, it has one channel far larger than the rest. Its RMSNorm squares that
channel, which is fine in fp32 and erases the token in fp16.
"""

from __future__ import annotations

import sys
from pathlib import Path
from typing import Any

import coremltools as ct
import numpy as np
from coremltools.converters.mil import Builder as mb

TOKENS, WIDTH = 64, 256
random = np.random.default_rng(0)


def linear(x: Any, rows: int, name: str) -> Any:
    weight = random.standard_normal((rows, x.shape[-1]), np.float32) / x.shape[-1] ** 0.5
    return mb.linear(x=x, weight=weight, name=name)


def rms_norm(x: Any, name: str) -> Any:
    mean = mb.reduce_mean(x=mb.pow(x=x, y=2.0, name=f"{name}_square"), axes=[-1], keep_dims=True)
    return mb.mul(x=x, y=mb.rsqrt(x=mb.add(x=mean, y=1e-5)), name=name)


def encoder(x: Any) -> Any:
    for layer in range(3):
        hidden = mb.relu(x=linear(rms_norm(x, f"norm{layer}"), 4 * WIDTH, f"up{layer}"))
        x = mb.add(x=x, y=linear(hidden, WIDTH, f"down{layer}"), name=f"residual{layer}")
    return rms_norm(x, "encoded")


def main(folder: Path) -> None:
    program = mb.program([mb.TensorSpec((1, TOKENS, WIDTH))], opset_version=ct.target.iOS17)(
        encoder
    )
    model = ct.convert(program, minimum_deployment_target=ct.target.iOS17, skip_model_load=True)
    x = random.standard_normal((1, TOKENS, WIDTH), np.float32)
    x[0, :4, 7] = 700
    folder.mkdir(parents=True, exist_ok=True)
    model.save(str(folder / "Encoder.mlpackage"))
    np.savez(folder / "inputs.npz", x=x)


if __name__ == "__main__":
    main(Path(sys.argv[1] if len(sys.argv) > 1 else "."))
