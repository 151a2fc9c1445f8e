import pytest

from anescope.formats import write_package
from benchmarks.latency.layers import Net


@pytest.fixture
def stack():
    """`stack("tan", "relu")` is large convolutions, with one such op between each two."""

    def build(*between, side=32, **feature):
        net = Net()
        x = net.conv(net.input("x", "fp16", (1, 256, side, side), **feature), 256, 3)
        for place, type in enumerate(between):
            x = net.conv(net.op(type, f"middle{place}", x=x), 256, 3)
        return net.model(x)

    return build


@pytest.fixture
def saved(tmp_path):
    def save(model, name="model"):
        write_package(model, path := tmp_path / f"{name}.mlpackage")
        return path

    return save
