"""Models with the names of recorded ones, and small plans in Apple's formats, all synthetic."""

import numpy as np

from anescope.formats import schema
from anescope.graph.builder import Builder


def wrapped(middle="acos", size=32, channels=64, kernel=3):
    """One op between pairs of convolutions, as in the M6 study's `ctx` recordings."""
    b = Builder()
    x = b.input("x0", "fp16", (1, channels, size, size))
    shape = (channels, channels, kernel, kernel)
    weight = np.random.default_rng(0).normal(0, 0.01, shape).astype(np.float16)
    for stage in ("in0_0", "in0_1", "out_0", "out_1"):
        if stage == "out_0":
            x = b.op(middle, f"{middle}_0", x=x)
        x = b.op("conv", f"wrap_{stage}_conv", x=x, weight=weight, pad_type="same")
        x = b.op("relu", f"wrap_{stage}_relu", x=x)
    return b.model(x)


def small():
    """`a = relu(x)`, `b = acos(a)`, `c = relu(b)`."""
    b = Builder()
    x = b.op("relu", "a", x=b.input("x", "fp16", (1, 8)))
    return b.model(b.op("relu", "c", x=b.op("acos", "b", x=x)))


def _spec(source, target):
    spec = schema.Model_pb2.Model(specificationVersion=4)
    for features, name in (spec.description.input, source), (spec.description.output, target):
        array = features.add(name=name).type.multiArrayType
        array.shape.append(8)
        array.dataType = array.FLOAT32
    return spec


def pipeline(folder):
    """Two legacy networks, from `x` by `middle` to `y`, which both call a tensor `inner`."""
    whole = _spec("x", "y")
    for source, target in ("x", "middle"), ("middle", "y"):
        stage = _spec(source, target)
        layers = stage.neuralNetwork.layers
        layers.add(name="a", input=[source], output=["inner"]).activation.tanh.SetInParent()
        layers.add(name="b", input=["inner"], output=[target]).activation.ReLU.SetInParent()
        whole.pipeline.models.append(stage)
    (path := folder / "pipeline.mlmodel").write_bytes(whole.SerializeToString())
    return path


def analytics_op(head, backend, estimates, message=None):
    supported = ", ".join(f'"{name}"' for name in ["unsupported", *estimates])
    times = ", ".join(f'{{"{name}", {ms}}}' for name, ms in estimates.items())
    refusal = f'ValidationMessage = dict<string, string>({{{{"ane", "{message}"}}}}), '
    return (
        f"    {head}[BackendSupport = list<string, 5>([{supported}]), "
        f"EstimatedRuntime = dict<string, fp64>({{{times}}}), "
        f'SelectedBackend = string("{backend}"), '
        f"{refusal if message else ''}milId = uint64(0)];\n"
    )


def analytics_of(*ops, function="main"):
    head = f"program(1.3)\n{{\n  func {function}<ios18>(tensor<fp16, [1, 8]> x) {{\n"
    return head + "".join(ops) + "  } -> (c);\n}"


SMALL_ANALYTICS = analytics_of(
    analytics_op("tensor<fp16, [1, 8]> a = relu(x = x)", "ane", {"ane": 0.25, "bnns": 1}),
    analytics_op(
        "tensor<fp16, [1, 8]> b = acos(x = a)",
        "classic_cpu",
        {"bnns": "4e-01", "classic_cpu": "0x1p-1"},
        r"Unsupported MIL operation \"acos\" (a, b).",
    ),
    analytics_op(
        "tensor<fp16, [1, 8]> c_4D454D5F4F5054 = relu(x = b)", "ane", {"ane": 0.25, "bnns": 1}
    ),
)


def cost_line(name, op_type, ms, gflops=700):
    return (
        "2026-01-05 10:00:00.000 Df Python[1:2] [com.apple.espresso:espresso] [CostModelFeature],"
        f"{name},Op,ios18.{op_type},gFlopCnt,0.5,GFLOP/s,{gflops},GBP/s,60,Runtime,{ms},"
        "UsedDTree,True,Bound:Memory\n"
    )


SMALL_OPS = (("a", "relu"), ("b", "acos"), ("c", "relu"))
SMALL_LOG = "".join(
    [
        *(cost_line(name, op_type, ms) for ms in (1.0, 1.5) for name, op_type in SMALL_OPS),
        '[espresso] Unsupported op 2 (ios18.acos): Unsupported MIL operation "acos".\n',
        *(cost_line(name, "relu", 0.25, 16000) for name in "ac"),
    ]
)


def segmentation_entry(index, name, op_type, refusal=None):
    times = {"classic_cpu": 1.0} | ({} if refusal else {"ane": 0.25})
    return {
        "BackendSupport": dict.fromkeys(times, 1),
        "EstimatedRunTime": times,
        "OpIndex": index,
        "OpPath": [{"Type": "Function", "Name": "main"}, {"Type": "Operation", "Output": name}],
        "OpType": f"ios18.{op_type}",
        "SelectedBackend": '"classic_cpu"' if refusal else '"ane"',
        "ValidationMessages": {"ane": refusal} if refusal else {},
    }
