"""Published timings of single ops and short chains. They anchor every fit, and are never scored.

Without them a fit explains one slow transformer with a rate that no lone op shows. Timings near
the floor of a call are left out, because they say nothing about any rate.
"""

from benchmarks.latency.layers import Net
from benchmarks.latency.measurements import timed_on
from benchmarks.latency.transformers import attention


def product(rows, inner, columns):
    net = Net()
    return net.function(net.linear(net.input("x", "fp16", (rows, inner)), columns))


def convolutions(layers, channels, side, kernel, precision="fp16"):
    net = Net(precision)
    x = net.input("x", "fp16", (1, channels, side, side))
    for _ in range(layers):
        x = net.conv(x, channels, kernel, act="relu")
    return net.function(x)


def self_attention(tokens):
    net = Net()
    return net.function(attention(net, net.input("x", "fp16", (1, tokens, 768)), 12))


def feed_forward(layers):
    net = Net()
    x = net.input("x", "fp16", (1, 2560, 1, 1))
    for _ in range(layers):
        x = net.conv(net.conv(x, 9216, act="silu"), 2560)
    return net.function(x)


def vocabulary_head(precision):
    net = Net(precision)
    x = net.input("x", "fp16", (1, 4096, 1, 1))
    return net.function([net.conv(x, 16032) for _ in range(8)])


PROBES = [
    # sbryngelson/ANEForge, aneforge/ane_cost_model.json and bench/results.
    *timed_on("product", product, 512, 1024, 4096, m5_pro=0.5302),
    *timed_on("product", product, 1024, 1024, 1024, m5_pro=0.3869),
    *timed_on("product", product, 256, 4096, 4096, m1_max=2.3944, m2_pro=2.0434, m5_pro=1.2927),
    *timed_on("attention", self_attention, 197, m1_max=0.6128, m2_pro=0.5886, m5_pro=0.2301),
    *timed_on("attention", self_attention, 512, m1_max=1.8146, m2_pro=1.2529, m5_pro=0.8167),
    *timed_on("conv", convolutions, 16, 256, 32, 3, m1_max=1.9184, m2_pro=1.2649, m5_pro=0.7571),
    # 751K/Apple-Neural-Engine-Microarchitecture-Study-M6, notes/compute_array.md and memory.md.
    *timed_on("conv", convolutions, 48, 512, 32, 1, m6=1.012),
    *timed_on("conv", convolutions, 48, 512, 32, 1, "w8a8", m6=0.726),
    *timed_on("weights", feed_forward, 1, m6=0.957),
    *timed_on("weights", feed_forward, 4, m6=2.82),
    # maderix/ANE and freedomtan/measure_ane_capacity, README.md.
    *timed_on("conv", convolutions, 64, 512, 64, 1, m4=7.5),
    *timed_on("conv", convolutions, 64, 512, 64, 1, "w8a8", m4=4.0),
    *timed_on("conv", convolutions, 20, 128, 256, 3, m1=35.7, m4_pro=20.9),
    # Anemll/anemll-bench, Results.MD and issue 5.
    *timed_on("weights", vocabulary_head, "fp16", m4=16.372),
    *timed_on("weights", vocabulary_head, "palette6", m1=7.52, m3=6.95, m4=6.447, m4_pro=3.85),
]
