"""Networks that coremltools converts from PyTorch, against the modules that they came from."""

import numpy as np
import pytest

import anescope
from anescope.formats import load, write_package
from tests.formats.legacy.networks import assert_valid_program, saved

torch = pytest.importorskip("torch")
nn, F = torch.nn, torch.nn.functional
pytestmark = pytest.mark.filterwarnings("ignore")


class Each(nn.Module):
    """Applies every part to the same input, so that one conversion tests many layers."""

    def __init__(self, parts):
        super().__init__()
        self.parts = parts
        self.owned = nn.ModuleList(part for part in parts if isinstance(part, nn.Module))

    def forward(self, x):
        results = (part(x) for part in self.parts)
        return tuple((y[0] if isinstance(y, tuple) else y).float() for y in results)


def trained(module):
    for tensor in (*module.parameters(), *module.buffers()):
        if tensor.is_floating_point():
            tensor.data.uniform_(0.5, 1.5)
    return module


def convolutions():
    return [
        nn.Conv2d(4, 6, 3, stride=2, padding=1, groups=2),
        nn.Conv2d(4, 4, (2, 3), padding="same", dilation=(1, 2), bias=False),
        nn.ConvTranspose2d(4, 6, 3, stride=2, padding=1, output_padding=1, groups=2),
        nn.Sequential(nn.Flatten(2), nn.Conv1d(4, 3, 5, stride=3), nn.ConvTranspose1d(3, 2, 4, 2)),
        nn.Sequential(nn.Unflatten(1, (2, 2)), nn.Conv3d(2, 3, 2, padding=1), nn.AvgPool3d(2)),
        nn.Sequential(nn.Unflatten(1, (2, 2)), nn.ConvTranspose3d(2, 3, 2, 2), nn.MaxPool3d(2)),
        lambda x: F.conv2d(x, x[:, :, :3, :3]),
        nn.MaxPool2d(3, 2, padding=1, ceil_mode=True),
        nn.AvgPool2d(3, 2, padding=1, count_include_pad=False),
        nn.AvgPool2d(3, 1, padding=1),
        nn.AdaptiveAvgPool2d(1),
        nn.ReflectionPad2d((1, 2, 0, 1)),
        nn.ReplicationPad2d(2),
        lambda x: F.pad(x, (1, 0, 0, 0, 2, 1), value=0.3),
        nn.Upsample(scale_factor=2),
        nn.Upsample(scale_factor=2, mode="bilinear"),
        nn.Upsample(size=(9, 5), mode="bilinear", align_corners=True),
        nn.PixelShuffle(2),
    ]


def normalisations():
    return [
        trained(nn.BatchNorm2d(4)),
        trained(nn.InstanceNorm2d(4, affine=True)),
        trained(nn.GroupNorm(2, 4)),
        trained(nn.LayerNorm([6, 8])),
        nn.Sequential(nn.Flatten(2), trained(nn.LayerNorm(48)), nn.Linear(48, 5)),
        nn.LocalResponseNorm(3, alpha=0.5),
        nn.Linear(8, 3),
        nn.Softmax(1),
        nn.LogSoftmax(-1),
        F.normalize,
        lambda x: x @ x.transpose(2, 3),
        lambda x: F.scaled_dot_product_attention(x, x, x, is_causal=True),
    ]


def activations():
    bounded = [torch.acos, torch.asin, torch.atanh, torch.tan]
    positive = [torch.sqrt, torch.rsqrt, torch.log, torch.reciprocal, lambda x: x**1.7]
    return [
        *(nn.ReLU(), nn.ReLU6(), nn.LeakyReLU(0.1), nn.ELU(0.7), trained(nn.PReLU(4)), nn.SiLU()),
        *(nn.GELU(), nn.GELU("tanh"), nn.Sigmoid(), nn.Tanh(), nn.Softplus(), nn.Softsign()),
        *(nn.Hardsigmoid(), nn.Hardswish(), nn.Hardtanh(-0.3, 0.4), nn.Threshold(0.2, 0.0)),
        *(torch.abs, torch.atan, torch.ceil, torch.cos, torch.cosh, torch.erf, torch.exp),
        *(torch.exp2, torch.floor, torch.round, torch.sign, torch.sin, torch.sinh),
        *(lambda x, f=f: f(torch.tanh(x) * 0.9) for f in bounded),
        *(lambda x, f=f: f(x.abs() + 2) for f in positive),
    ]


def arithmetic():
    pairwise = [torch.add, torch.sub, torch.mul, torch.div, torch.maximum, torch.minimum]
    pairwise += [torch.eq, torch.ne, torch.lt, torch.le, torch.gt, torch.ge]
    logical = [torch.logical_and, torch.logical_or, torch.logical_xor]
    reductions = [torch.sum, torch.mean, torch.amax, torch.amin, torch.logsumexp]
    return [
        *(lambda x, f=f: f(x, x[:, :1, :, 2:3]) for f in pairwise),
        *(lambda x, f=f: f(x > 0, x.abs() < 1) for f in logical),
        *(lambda x, f=f: f(x, 2) for f in (*reductions, torch.argmax, torch.argmin, torch.cumsum)),
        lambda x: torch.logical_not(x > 0),
        lambda x: torch.where(x > 0.5, x, x * 3),
        lambda x: torch.div(x * 5, 2, rounding_mode="floor"),
        lambda x: (x * 3).int(),
        lambda x: x.abs() ** x,
        lambda x: torch.linalg.vector_norm(x, 2, dim=(1, 3)),
    ]


def indexing():
    rows = torch.tensor([3, 0, 0])
    return [
        lambda x: x[:, 1:3],
        lambda x: x[0, ::2, 1:-1, 3],
        lambda x: x.permute(0, 3, 1, 2).reshape(2, -1),
        lambda x: x.squeeze(0).unsqueeze(2),
        lambda x: torch.cat(x.split([1, 5], 2)[::-1], 2),
        lambda x: torch.stack(x.chunk(2, 3), 1),
        lambda x: x.repeat(2, 1, 1, 2),
        lambda x: x[:, :1].expand(3, 2, 6, 8),
        lambda x: x.flip(1, 3),
        lambda x: x.index_select(2, rows),
        lambda x: x.gather(3, x.argsort(3)),
        lambda x: x.scatter(3, x.argsort(3), x),
        lambda x: x[0][rows, rows],
        lambda x: x.topk(3, 2)[0],
        lambda x: x.topk(2, largest=False)[1],
        lambda x: F.one_hot(x.argmax(1), 4),
        lambda x: F.embedding(x.argmax(3), torch.arange(24.0).reshape(8, 3)),
        lambda x: torch.nonzero(x > 1),
        torch.tril,
    ]


def recurrent():
    return [
        nn.LSTM(5, 4, num_layers=2),
        # The converter fails if two of them read the same tensor.
        nn.Sequential(nn.Tanh(), nn.LSTM(5, 3, bidirectional=True)),
        nn.Sequential(nn.ELU(), nn.RNN(5, 4, nonlinearity="relu")),
        nn.GRU(5, 4),
    ]


def flexible():
    return [
        nn.Sequential(nn.Conv2d(4, 2, 3), nn.ConvTranspose2d(2, 2, 2, 2), nn.Flatten(2)),
        lambda x: x.reshape(x.shape[3], x.shape[2], -1),
        lambda x: x[:, :, : x.shape[2] // 2] + torch.arange(x.shape[3]),
        lambda x: torch.ones(x.shape[2], 3) * x.sum(),
    ]


def converted(module, example, folder, shape=None):
    import coremltools as ct

    model = ct.convert(
        torch.jit.trace(module.eval(), example),
        inputs=[ct.TensorType("x", shape or example.shape)],
        convert_to="neuralnetwork",
        skip_model_load=True,
    )
    return saved(model.get_spec(), folder)


def assert_agrees(path, module, x):
    results = anescope.run(path, {"x": x.numpy()})
    with torch.no_grad():
        expected = module(x)
    for index, (got, want) in enumerate(zip(results.values(), expected, strict=True)):
        np.testing.assert_allclose(got, want, rtol=2e-4, atol=2e-5, err_msg=f"part {index}")
        assert got.shape == want.shape, f"part {index}"


@pytest.mark.parametrize(
    "parts", [convolutions, normalisations, activations, arithmetic, indexing, recurrent]
)
def test_layers_agree_with_pytorch_and_can_be_written(parts, tmp_path):
    torch.manual_seed(0)
    module, x = Each(parts()), torch.randn((7, 2, 5) if parts is recurrent else (1, 4, 6, 8))
    path = converted(module, x, tmp_path)

    assert_agrees(path, module, x)
    assert_valid_program(write_package(load(path), tmp_path / "program.mlpackage"))


def test_flexible_shapes_agree_with_pytorch_at_other_sizes(tmp_path):
    import coremltools as ct

    module, shape = Each(flexible()), (1, 4, ct.RangeDim(4, 32), ct.RangeDim(4, 32))
    path = converted(module, torch.randn(1, 4, 6, 8), tmp_path, shape)

    assert_agrees(path, module, torch.randn(1, 4, 6, 8))
    assert_agrees(path, module, torch.randn(1, 4, 11, 5))
