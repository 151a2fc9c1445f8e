"""A Llama-like decoder of any size, with random weights that exist only while they are written."""

from __future__ import annotations

import zlib
from dataclasses import dataclass

import numpy as np

from anescope.graph import Constant, DType, Model, TensorType
from anescope.graph.builder import Builder

HEAD = 64
OUTLIER = 700.0
"""Large channels like this are common in real decoders. Its square does not fit in fp16."""


@dataclass(frozen=True)
class Dimensions:
    layers: int
    width: int
    hidden: int
    key_heads: int
    vocabulary: int = 49152
    tokens: int = 128


@dataclass(frozen=True)
class Noise:
    """The source of a constant: uniform values, the same at each reading."""

    seed: int
    deviation: float
    external = False

    def read(self, type: TensorType) -> np.ndarray:
        levels = np.linspace(-1, 1, 1 << 16) * 3**0.5 * self.deviation
        picks = np.random.default_rng(self.seed).integers(1 << 16, size=type.shape, dtype="uint16")
        return levels.astype(np.float16)[picks]


class Decoder(Builder):
    """RMSNorm, rotary positions, grouped queries, a gated MLP and a tied embedding."""

    def __init__(self, size: Dimensions) -> None:
        super().__init__()
        self.size = size
        angles = np.outer(np.arange(size.tokens), 1e4 ** -np.linspace(0, 1, HEAD // 2))
        self.cos, self.sin = (self.const(np.tile(f(angles), 2), "fp16") for f in (np.cos, np.sin))
        self.mask = self.const(np.triu(np.full((size.tokens,) * 2, -np.inf), 1), "fp16")

    def weight(self, name: str, rows: int, columns: int, gain: float = 1.0) -> str:
        noise = Noise(zlib.crc32(name.encode()), gain / columns**0.5)
        return self.const(Constant(TensorType(DType.FP16, (rows, columns)), noise), name=name)

    def linear(self, x: str, rows: int, name: str, gain: float = 1.0) -> str:
        weight = self.weight(f"{name}_weight", rows, self.shape(x)[-1], gain)
        return self.op("linear", name, x=x, weight=weight)

    def norm(self, x: str, name: str) -> str:
        square = self.op("pow", f"{name}_square", x=x, y=2.0)
        mean = self.op("reduce_mean", x=square, axes=[-1], keep_dims=True)
        return self.op("mul", name, x=x, y=self.op("rsqrt", x=self.op("add", x=mean, y=1e-4)))

    def heads(self, x: str, count: int, name: str) -> str:
        """As [key head, query within its group, token, channel], so that keys broadcast."""
        shape = [self.size.tokens, self.size.key_heads, count // self.size.key_heads, HEAD]
        split = self.op("reshape", x=self.linear(x, count * HEAD, name), shape=shape)
        return self.op("transpose", x=split, perm=[1, 2, 0, 3])

    def rotated(self, x: str) -> str:
        low, high = self.ops("split", x=x, num_splits=2, axis=-1)
        turned = self.op("concat", values=[self.op("mul", x=high, y=-1.0), low], axis=-1)
        cos, sin = self.op("mul", x=x, y=self.cos), self.op("mul", x=turned, y=self.sin)
        return self.op("add", x=cos, y=sin)

    def attention(self, x: str, name: str) -> str:
        size = self.size
        query = self.rotated(self.heads(x, size.width // HEAD, f"{name}_query"))
        key = self.rotated(self.heads(x, size.key_heads, f"{name}_key"))
        scores = self.op("matmul", x=query, y=key, transpose_y=True)
        masked = self.op("add", x=self.op("mul", x=scores, y=HEAD**-0.5), y=self.mask)
        value = self.heads(x, size.key_heads, f"{name}_value")
        mixed = self.op("matmul", x=self.op("softmax", x=masked, axis=-1), y=value)
        joined = self.op("transpose", x=mixed, perm=[2, 0, 1, 3])
        return self.op("reshape", x=joined, shape=[1, size.tokens, size.width])

    def mlp(self, x: str, name: str) -> str:
        gate = self.op("silu", x=self.linear(x, self.size.hidden, f"{name}_gate"))
        return self.op("mul", x=gate, y=self.linear(x, self.size.hidden, f"{name}_up"))

    def layer(self, x: str, name: str) -> str:
        for part in (self.attention, self.mlp):
            stem = f"{name}_{part.__name__}"
            inner = part(self.norm(x, f"{stem}_norm"), stem)
            update = self.linear(inner, self.size.width, f"{stem}_out", self.size.layers**-0.5)
            x = self.op("add", x=x, y=update)
        return x


def culprit(size: Dimensions) -> str:
    """The first op that overflows in a faulty decoder."""
    return f"layer{size.layers // 4}_attention_norm_square"


def decoder(size: Dimensions, *, faulty: bool = False) -> Model:
    """In a faulty one, the first token gains an outlier a quarter of the way up."""
    b = Decoder(size)
    table = b.weight("embedding", size.vocabulary, size.width, size.width**0.5)
    x = b.op("gather", x=table, indices=b.input("input_ids", "int32", (1, size.tokens)), axis=0)
    for index in range(size.layers):
        if faulty and index == size.layers // 4:
            outlier = np.zeros((size.tokens, size.width), np.float16)
            outlier[0, 7] = OUTLIER
            x = b.op("add", x=x, y=outlier)
        x = b.layer(x, f"layer{index}")
    return b.model(b.op("linear", "logits", x=b.norm(x, "final_norm"), weight=table))
