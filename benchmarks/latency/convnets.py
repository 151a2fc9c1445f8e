"""Convolutional networks and hybrids, from their papers' tables, in their inference form."""

from benchmarks.latency.layers import Net
from benchmarks.latency.transformers import attention


def resnet(depth, precision="fp16", batch=1):
    net = Net(precision)
    x = net.conv(net.image(224, batch), 64, 7, 2, act="relu")
    x = net.op("max_pool", x=x, kernel_sizes=[3, 3], strides=[2, 2], pad_type="same")
    for stage, blocks in enumerate({18: (2, 2, 2, 2), 50: (3, 4, 6, 3)}[depth]):
        width = 64 << stage
        for block in range(blocks):
            stride = 2 if stage and not block else 1
            if depth == 18:
                y = net.conv(net.conv(x, width, 3, stride, act="relu"), width, 3)
            else:
                y = net.conv(net.conv(x, width, act="relu"), width, 3, stride, act="relu")
                y = net.conv(y, 4 * width)
            if net.shape(x) != net.shape(y):
                x = net.conv(x, net.channels(y), 1, stride)
            x = net.activate(net.add(x, y), "relu")
    return net.classifier(x)


def _inverted_residual(net, x, hidden, channels, stride, act, kernel=3, excite=False):
    y = x if hidden == net.channels(x) else net.conv(x, hidden, act=act)
    y = net.depthwise(y, kernel, stride, act)
    if excite:
        y = net.squeeze_excite(y, -(-hidden // 32) * 8, "sigmoid_hard")
    y = net.conv(y, channels)
    return net.add(x, y) if net.shape(x) == net.shape(y) else y


def mobilenet_v2(precision):
    net = Net(precision)
    x = net.conv(net.image(224), 32, 3, 2, act="relu6")
    stages = (16, 1, 1), (24, 2, 2), (32, 3, 2), (64, 4, 2), (96, 3, 1), (160, 3, 2), (320, 1, 1)
    for channels, blocks, stride in stages:
        for block in range(blocks):
            hidden = net.channels(x) * (1 if channels == 16 else 6)
            x = _inverted_residual(net, x, hidden, channels, 1 if block else stride, "relu6")
    return net.classifier(net.conv(x, 1280, act="relu6"))


def mobilenet_v3_small(precision):
    net = Net(precision)
    x = net.conv(net.image(224), 16, 3, 2, act="hardswish")
    blocks = (
        *((3, 16, 16, 2), (3, 72, 24, 2), (3, 88, 24, 1), (5, 96, 40, 2), (5, 240, 40, 1)),
        *((5, 240, 40, 1), (5, 120, 48, 1), (5, 144, 48, 1), (5, 288, 96, 2), (5, 576, 96, 1)),
        (5, 576, 96, 1),
    )
    for index, (kernel, hidden, channels, stride) in enumerate(blocks):
        act = "relu" if index < 3 else "hardswish"
        x = _inverted_residual(net, x, hidden, channels, stride, act, kernel, index not in (1, 2))
    x = net.reshape(net.pooled(net.conv(x, 576, act="hardswish")), 1, 576)
    return net.function(net.linear(net.linear(x, 1024, "hardswish"), 1000))


def mobileone(size):
    widths = {
        "s0": (0.75, 1, 1, 2),
        "s1": (1.5, 1.5, 2, 2.5),
        "s2": (1.5, 2, 2.5, 4),
        "s3": (2, 2.5, 3, 4),
        "s4": (3, 3.5, 3.5, 4),
    }[size]
    net = Net()
    x = net.conv(net.image(224), min(64, int(64 * widths[0])), 3, 2, act="relu")
    for stage, (blocks, excited) in enumerate(((2, 0), (8, 0), (10, 5), (1, 1))):
        for block in range(blocks):
            excite = size == "s4" and block >= blocks - excited
            for pointwise in (False, True):
                if pointwise:
                    x = net.conv(x, int((64 << stage) * widths[stage]))
                else:
                    x = net.depthwise(x, 3, 1 if block else 2)
                x = net.squeeze_excite(x, net.channels(x) // 16) if excite else x
                x = net.activate(x, "relu")
    return net.classifier(x)


def fastvit(size):
    depths, width, ratio = {
        "t8": ((2, 2, 4, 2), 48, 3),
        "t12": ((2, 2, 6, 2), 64, 3),
        "s12": ((2, 2, 6, 2), 64, 4),
        "sa12": ((2, 2, 6, 2), 64, 4),
        "sa24": ((4, 4, 12, 4), 64, 4),
        "sa36": ((6, 6, 18, 6), 64, 4),
        "ma36": ((6, 6, 18, 6), 76, 4),
    }[size]
    net = Net()
    x = net.depthwise(net.conv(net.image(256), width, 3, 2, act="gelu"), 3, 2, "gelu")
    x = net.conv(x, width, act="gelu")
    for stage, blocks in enumerate(depths):
        channels, attends = width << stage, stage == 3 and "a" in size
        if stage:
            x = net.conv(net.conv(x, channels, 7, 2, channels // 2, "gelu"), channels, act="gelu")
        if attends:
            x = net.depthwise(x, 7)
        for _ in range(blocks):
            x = net.add(x, _spatial_attention(net, x)) if attends else net.depthwise(x)
            hidden = net.conv(net.depthwise(x, 7), ratio * channels, act="gelu")
            x = net.add(x, net.conv(hidden, channels))
    x = net.conv(x, 2 * channels, 3, groups=channels)
    return net.classifier(net.activate(net.squeeze_excite(x, channels // 8), "gelu"))


def _spatial_attention(net, x):
    _, channels, height, width = shape = net.shape(x)
    tokens = net.transpose(net.reshape(net.batch_norm(x), 1, channels, height * width), 0, 2, 1)
    return net.reshape(net.transpose(attention(net, tokens, channels // 32), 0, 2, 1), *shape)


def mobilevit_v2(precision):
    net = Net(precision)
    x = net.conv(net.image(256), 32, 3, 2, act="silu")
    for channels, stride in ((64, 1), (128, 2), (128, 1)):
        x = _inverted_residual(net, x, 2 * net.channels(x), channels, stride, "silu")
    for channels, blocks in ((256, 2), (384, 4), (512, 3)):
        x = _inverted_residual(net, x, 2 * net.channels(x), channels, 2, "silu")
        width, side = channels // 2, net.shape(x)[2] // 2
        x = net.op("space_to_depth", x=net.conv(net.depthwise(x, act="silu"), width), block_size=2)
        x = net.reshape(x, 1, width, 4, side * side)
        for _ in range(blocks):
            x = net.add(x, _separable_attention(net, _group_norm(net, x)))
            x = net.add(x, net.conv(net.conv(_group_norm(net, x), 2 * width, act="silu"), width))
        x = net.reshape(_group_norm(net, x), 1, 4 * width, side, side)
        x = net.conv(net.op("pixel_shuffle", x=x, upscale_factor=2), channels)
    return net.classifier(x)


def _group_norm(net, x):
    return net.batch_norm(net.op("layer_norm", x=x, axes=[1, 2, 3]))


def _separable_attention(net, x):
    width = net.channels(x)
    query, key, value = net.ops(
        "split", x=net.conv(x, 1 + 2 * width), split_sizes=[1, width, width], axis=1
    )
    weighted = net.mul(key, net.op("softmax", x=query, axis=-1))
    context = net.op("reduce_sum", x=weighted, axes=[-1], keep_dims=True)
    return net.conv(net.mul(net.activate(value, "relu"), context), width)
