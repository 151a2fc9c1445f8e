"""Builds a small model with a common fault: `python examples/tiny_encoder.py FOLDER`.

Like many transformers, it has one channel far larger than the rest. Its RMSNorm squares that
channel, which is fine in fp32 and erases the token in fp16.

It is written with anescope's own builder, because coremltools can save weights only on the Pythons
and platforms for which it has a native wheel.
"""

from __future__ import annotations

import sys
from pathlib import Path

import numpy as np

from anescope.formats import write_package
from anescope.graph.builder import Builder

TOKENS, WIDTH = 64, 256
random = np.random.default_rng(0)
b = Builder(opset=17)


def linear(x: str, rows: int, name: str) -> str:
    columns = b.shape(x)[-1]
    weight = random.standard_normal((rows, columns), np.float32) / columns**0.5
    return b.op("linear", name, x=x, weight=weight)


def rms_norm(x: str, name: str) -> str:
    square = b.op("pow", f"{name}_square", x=x, y=2.0)
    mean = b.op("reduce_mean", f"{name}_mean", x=square, axes=[-1], keep_dims=True)
    scale = b.op("rsqrt", f"{name}_rsqrt", x=b.op("add", f"{name}_guard", x=mean, y=1e-5))
    return b.op("mul", name, x=x, y=scale)


def encoder(x: str) -> str:
    for layer in range(3):
        hidden = b.op("relu", x=linear(rms_norm(x, f"norm{layer}"), 4 * WIDTH, f"up{layer}"))
        x = b.op("add", f"residual{layer}", x=x, y=linear(hidden, WIDTH, f"down{layer}"))
    return rms_norm(x, "encoded")


def main(folder: Path) -> None:
    model = b.model(encoder(b.input("x", "fp16", (1, TOKENS, WIDTH))))
    x = random.standard_normal((1, TOKENS, WIDTH), np.float32)
    x[0, :4, 7] = 700
    folder.mkdir(parents=True, exist_ok=True)
    write_package(model, folder / "Encoder.mlpackage", force=True)
    np.savez(folder / "inputs.npz", x=x)


if __name__ == "__main__":
    main(Path(sys.argv[1] if len(sys.argv) > 1 else "."))
