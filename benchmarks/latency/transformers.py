"""Transformers, both as PyTorch writes them and in apple/ml-ane-transformers' layout."""

from benchmarks.latency.layers import Net


def attention(net, x, heads, mask=None, past=()):
    """On (1, tokens, width). `past` holds the keys and values of earlier tokens."""
    _, tokens, width = net.shape(x)
    query, *pair = (net.linear(x, width) for _ in range(3))
    if past:
        pair = [net.op("concat", values=both, axis=1) for both in zip(past, pair, strict=True)]
    query, key, value = (
        net.transpose(net.reshape(part, 1, -1, heads, width // heads), 0, 2, 1, 3)
        for part in (query, *pair)
    )
    scores = net.op("matmul", x=net.mul(query, 0.125), y=key, transpose_y=True)
    weights = net.op("softmax", x=net.add(scores, mask) if mask else scores, axis=-1)
    mixed = net.transpose(net.op("matmul", x=weights, y=value), 0, 2, 1, 3)
    return net.linear(net.reshape(mixed, 1, tokens, width), width)


def _block(net, x, heads, mask=None, past=()):
    width = net.shape(x)[-1]
    x = net.add(x, attention(net, net.layer_norm(x), heads, mask, past))
    return net.add(x, net.linear(net.linear(net.layer_norm(x), 4 * width, "gelu"), width))


def _ane_block(net, x, heads, mask=None):
    """On (1, width, 1, tokens), one head at a time."""
    width = net.channels(x)
    normal = net.batch_norm(net.op("layer_norm", x=x, axes=[1]))
    query, key, value = (net.conv(normal, width) for _ in range(3))
    parts = zip(
        net.ops("split", x=query, num_splits=heads, axis=1),
        net.ops("split", x=net.transpose(key, 0, 3, 2, 1), num_splits=heads, axis=3),
        net.ops("split", x=value, num_splits=heads, axis=1),
        strict=True,
    )
    mixed = []
    for q, k, v in parts:
        scores = net.mul(net.op("einsum", values=[k, q], equation="bkhc,bchq->bkhq"), 0.125)
        weights = net.op("softmax", x=net.add(scores, mask) if mask else scores, axis=1)
        mixed.append(net.op("einsum", values=[v, weights], equation="bchk,bkhq->bchq"))
    x = net.add(x, net.conv(net.op("concat", values=mixed, axis=1), width))
    normal = net.batch_norm(net.op("layer_norm", x=x, axes=[1]))
    return net.add(x, net.conv(net.conv(normal, 4 * width, act="gelu"), width))


def _embedded(net, tokens, vocabulary, width):
    ids = net.input("ids", "int32", (1, tokens))
    words = net.op("gather", x=net.tensor(vocabulary, width), indices=ids, axis=0)
    return net.add(words, net.tensor(1, tokens, width))


def _token(net, x, index):
    return net.op("slice_by_size", x=x, begin=[0, index, 0], size=[1, 1, net.shape(x)[-1]])


def vit_base():
    net = Net()
    patches = net.transpose(
        net.reshape(net.conv(net.image(224), 768, 16, 16), 1, 768, 196), 0, 2, 1
    )
    x = net.op("concat", values=[net.tensor(1, 1, 768), patches], axis=1)
    x = net.add(x, net.tensor(1, 197, 768))
    for _ in range(12):
        x = _block(net, x, 12)
    return net.function(net.linear(_token(net, net.layer_norm(x), 0), 1000))


def distilbert(ane_layout):
    net = Net()
    x = net.layer_norm(_embedded(net, 128, 30522, 768))
    mask = net.input("mask", "fp16", (1, 128, 1, 1) if ane_layout else (1, 1, 1, 128))
    if ane_layout:
        x = net.reshape(net.transpose(x, 0, 2, 1), 1, 768, 1, 128)
    for _ in range(6):
        x = (_ane_block if ane_layout else _block)(net, x, 12, mask)
    if ane_layout:
        x = net.transpose(net.reshape(x, 1, 768, 128), 0, 2, 1)
    return net.function(net.linear(net.linear(_token(net, x, 0), 768, "relu"), 2))


def whisper_encoder(size, ane_layout):
    width, blocks = {"tiny": (384, 4), "base": (512, 6), "small": (768, 12), "medium": (1024, 24)}[
        size
    ]
    net = Net()
    x = net.conv(net.input("mel", "fp16", (1, 80, 1, 3000)), width, (1, 3), act="gelu")
    x = net.add(net.conv(x, width, (1, 3), 2, act="gelu"), net.tensor(1, width, 1, 1500))
    if not ane_layout:
        x = net.transpose(net.reshape(x, 1, width, 1500), 0, 2, 1)
    for _ in range(blocks):
        x = (_ane_block if ane_layout else _block)(net, x, width // 64)
    return net.function(net.layer_norm(x, 1 if ane_layout else -1))


def gpt2_step(size):
    """One step with a context of 512: 64 new tokens, and a cache of 448 that the app passes in."""
    width, blocks = {"medium": (1024, 24), "large": (1280, 36), "xl": (1600, 48)}[size]
    net = Net()
    x = _embedded(net, 64, 50257, width)
    mask = net.input("mask", "fp16", (1, 1, 64, 512))
    for block in range(blocks):
        past = [net.input(f"{part}{block}", "fp16", (1, 448, width)) for part in "kv"]
        x = _block(net, x, width // 64, mask, past)
    last = _token(net, net.layer_norm(x), 63)
    # The head is cut into parts that the engine accepts.
    return net.function([net.linear(last, words) for words in (16384, 16384, 16384, 1105)])
