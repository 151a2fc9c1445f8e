"""PyTorch's layers as coremltools converts them: fp16, with batch norm folded into convolutions.

Weights are placeholders of the right shape and format, since a profile never reads them.
"""

import math

import numpy as np

from anescope.graph.builder import Builder
from anescope.graph.constants import Constant, Inline
from anescope.graph.types import DType, TensorType


def placeholder(shape, dtype="fp16"):
    dtype = DType.named(dtype)
    zeros = np.broadcast_to(np.zeros((), dtype.numpy), shape)
    return Constant(TensorType(dtype, tuple(shape)), Inline(zeros))


class Net(Builder):
    """`precision` is `fp16`, `int8`, `w8a8`, `palette4` (or other bits) or `sparse75`."""

    def __init__(self, precision="fp16"):
        super().__init__(opset=18)
        self.precision = precision

    def image(self, side, batch=1):
        return self.input("image", "fp16", (batch, 3, side, side))

    def channels(self, x):
        return self.shape(x)[1]

    def tensor(self, *shape):
        return self.const(placeholder(shape))

    def weight(self, *shape):
        if self.precision == "fp16":
            return self.tensor(*shape)
        ones = (1,) * len(shape)
        if self.precision in ("int8", "w8a8"):
            scale = placeholder((shape[0], *ones[1:]))
            op, parts = (
                "blockwise_shift_scale",
                {"data": placeholder(shape, "int8"), "scale": scale},
            )
        elif bits := self._number_after("palette"):
            lut = placeholder((*ones, 2**bits, 1))
            op, parts = "lut_to_dense", {"indices": placeholder(shape, f"uint{bits}"), "lut": lut}
        else:
            kept = placeholder((math.prod(shape) * (100 - self._number_after("sparse")) // 100,))
            op, parts = (
                "sparse_to_dense",
                {"nonzero_data": kept, "mask": placeholder(shape, "uint1")},
            )
        return self.op(f"constexpr_{op}", types=TensorType(DType.FP16, shape), **parts)

    def _number_after(self, prefix):
        return int(self.precision[len(prefix) :]) if self.precision.startswith(prefix) else None

    def _quantized(self, x):
        if self.precision != "w8a8":
            return x
        narrow = self.op("quantize", input=x, scale=0.1, output_dtype="int8")
        return self.op("dequantize", input=narrow, scale=placeholder(()))

    def conv(self, x, channels, kernel=1, stride=1, groups=1, act=None):
        """A 2D convolution that keeps the size, but for its stride. `kernel` may be a pair."""
        kernel = (kernel, kernel) if isinstance(kernel, int) else kernel
        x = self.op(
            "conv",
            x=self._quantized(x),
            weight=self.weight(channels, self.channels(x) // groups, *kernel),
            bias=self.tensor(channels),
            strides=[stride, stride],
            groups=groups,
            pad_type="same",
        )
        return self.activate(x, act)

    def depthwise(self, x, kernel=3, stride=1, act=None):
        return self.conv(x, self.channels(x), kernel, stride, self.channels(x), act)

    def linear(self, x, features, act=None):
        weight = self.weight(features, self.shape(x)[-1])
        x = self.op("linear", x=self._quantized(x), weight=weight, bias=self.tensor(features))
        return self.activate(x, act)

    def activate(self, x, act):
        if act == "hardswish":
            return self.mul(x, self.op("sigmoid_hard", x=x, alpha=1 / 6, beta=0.5))
        return self.op(act, x=x) if act else x

    def add(self, x, y):
        return self.op("add", x=x, y=y)

    def mul(self, x, y):
        return self.op("mul", x=x, y=y)

    def reshape(self, x, *shape):
        return self.op("reshape", x=x, shape=list(shape))

    def transpose(self, x, *perm):
        return self.op("transpose", x=x, perm=list(perm))

    def layer_norm(self, x, axis=-1):
        size = self.shape(x)[axis]
        return self.op(
            "layer_norm", x=x, axes=[axis], gamma=self.tensor(size), beta=self.tensor(size)
        )

    def batch_norm(self, x):
        size = self.channels(x)
        return self.op("batch_norm", x=x, mean=self.tensor(size), variance=self.tensor(size))

    def pooled(self, x):
        return self.op("reduce_mean", x=x, axes=[2, 3], keep_dims=True)

    def squeeze_excite(self, x, hidden, gate="sigmoid"):
        scale = self.conv(self.conv(self.pooled(x), hidden, act="relu"), self.channels(x), act=gate)
        return self.mul(x, scale)

    def classifier(self, x):
        flat = self.reshape(self.pooled(x), *self.shape(x)[:2])
        return self.function(self.linear(flat, 1000))
