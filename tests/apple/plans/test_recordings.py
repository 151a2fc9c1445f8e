"""Every real plan, cost log and analytics file. The expected values were read from the files."""

import json
import re
from collections import Counter

import pytest

from anescope.apple.plans import read_plan
from anescope.apple.plans.backends import bare
from anescope.errors import InputError
from anescope.graph.builder import Builder
from tests.standins import studies

INT32 = "Unsupported tensor data type: int32"
KERNEL = "Error: conv with large kernel does not meet decomposition preconditions"
RANGE = "N[1-65536]D[1-65536]C[1-65536]H[1-65536]W[1-65536]"

# The device of each op by its initial; then one op's name, its time on that device and on the
# engine, and why the engine refuses it.
ANALYTICS = {
    "ctx/acos": ("CCCCCCCCC", "acos_0", 0.004308, None, 'Unsupported MIL operation "acos".'),
    "ctx/band_part": (
        "AAAACAAAA",
        "band_part_0",
        0.001077,
        None,
        'Unsupported MIL operation "band_part".',
    ),
    "ctx/conv_k17": ("CCCCCCCCC", "conv_0", 3.213, None, KERNEL),
    "ctx/silu": ("AAAAAAAAA", "wrap_in0_0_conv", 0.004674, 0.004674, None),
    "iso/add_f32": ("CCCC", "add_0_cast_fp16", 0.01241, 0.007286, None),
    "iso/argsort_w": ("CC", "cast_0", 0.006463, None, INT32),
    "iso/concat_c": ("C", "concat_0", 0.02279, 0.002621, None),
    "iso/conv1x1": ("C", "conv_0", 0.02162, 0.001171, None),
    "iso/conv3x3_dw": ("C", "conv_0", 0.04355, 0.002504, None),
    "iso/conv7x7_s2": ("C", "conv_0", 0.1362, 0.006362, None),
    "iso/conv_k17": ("C", "conv_0", 3.213, None, KERNEL),
    "iso/conv_transpose": ("A", "conv_transpose_0", 0.008827, 0.008827, None),
    "iso/crop_resize": (
        "C",
        "crop_resize_0",
        0.002694,
        None,
        'type int32 for "box_indices" is not supported. only support UInt16.',
    ),
    "iso/cumsum_w": ("C", "cumsum_0", 0.004308, None, 'Unsupported MIL operation "cumsum".'),
    "iso/embedding": (
        "CCCCCCC",
        "greater_equal_0",
        5.325e-6,
        None,
        'Unable to resolve operation input "y".',
    ),
    "iso/gather_along_axis": ("CC", "gather_along_axis_0", 0.006463, 0.005386, None),
    "iso/gather_c": ("C", "gather_0", 0.005701, 0.002694, None),
    "iso/gelu_exact": ("C", "gelu_0", 0.006775, 0.003590, None),
    "iso/layer_norm_w": ("C", "layer_norm_0", 0.002154, 0.001795, None),
    "iso/linear": ("C", "linear_0", 0.1000, 0.003171, None),
    "iso/log_softmax": ("CC", "sub_0", 0.006302, 0.003700, None),
    "iso/lstm": ("C", "lstm_0_0", 476.8, None, 'Unsupported MIL operation "lstm".'),
    "iso/matmul_batched4d": ("C", "matmul_0", 0.02223, 0.007181, None),
    "iso/max_pool": ("C", "max_pool_0", 0.004309, 0.003591, None),
    "iso/mul": ("C", "mul_0", 0.02279, 0.006096, None),
    "iso/reduce_argmax_c": ("CC", "cast_0", 0.0001010, None, INT32),
    "iso/relu_w65537": (
        "C",
        "relu_0",
        0.002621,
        None,
        f"Tensor dimensions N1D1C1H1W65537 are not within supported range, {RANGE}.",
    ),
    "iso/reshape": ("C", "reshape_0", 0.004309, 0.003590, None),
    "iso/scatter": (
        "C",
        "scatter_0",
        0.004578,
        None,
        "scatter MIL op is currently only supported on uANE targets (u1-u4)",
    ),
    "iso/sdpa": ("C", "scaled_dot_product_attention_0", 0.008617, 0.007181, None),
    "iso/slice_dyn": (
        "C",
        "slice_by_size_0",
        0.002424,
        None,
        'Op "slice_by_size_0_4D454D5F4F5054__@cast_scale" is connected to an invalid live-in '
        f'"x1": {INT32}',
    ),
    "iso/softmax_c": ("C", "softmax_0", 0.004308, 0.003590, None),
    "iso/sw_conv_k13": ("A", "conv_0", 0.08777, 0.08777, None),
    "iso/sw_conv_k1x16": ("C", "conv_0", 0.1779, None, KERNEL),
    "iso/sw_conv_k32x1": ("C", "conv_0", 0.3558, None, KERNEL),
    "iso/sw_matmul_k40000": (
        "C",
        "matmul_0",
        0.04208,
        None,
        "Error: the output channel of input A (80000 kB) can not fit the Kmem (65536 kB)",
    ),
    "iso/sw_maxpool_k9": (
        "C",
        "max_pool_0",
        0.007035,
        None,
        "Invalid Pool kernel width (9), must be [1-8] or 32.",
    ),
    "iso/topk_w": ("C", "topk_0_0", 0.002424, 0.002020, None),
    "iso/transpose_hw": ("C", "transpose_0", 0.002997, 0.003806, None),
    "iso/upsample_bilinear": ("A", "upsample_bilinear_0", 0.003305, 0.003305, None),
}
# The first op's name, and its times on the CPU and on the engine.
COST_LOGS = {
    "aotcost.H13G.iso.conv3x3": ("conv_0", 0.103534, 0.006518),
    "aotcost.H13G.iso.matmul_dyn": ("matmul_0", 0.011503, 0.002244),
    "aotcost.H13G.iso.softmax_c": ("softmax_0", 0.004308, 0.003590),
    "aotcost.H14G.iso.conv3x3": ("conv_0", 0.100064, 0.004674),
    "aotcost.H14G.iso.softmax_c": ("softmax_0", 0.004308, 0.003590),
    "aotcost.H16G.iso.layer_norm_c": ("layer_norm_0", 0.004308, 0.003590),
    "aotcost.H17G.iso.conv3x3": ("conv_0", 0.063297, 0.008769),
    "aotcost.H18G.iso.softmax_c": ("softmax_0", 0.004308, 0.003590),
    "aotcost.H19.iso.conv3x3": ("conv_0", 0.105667, 0.005425),
    "aotfull.H16G.ctx.acos": ("wrap_in0_0_conv", 0.100064, 0.004674),
}


@pytest.fixture
def recordings(corpus):
    return corpus / "recordings"


def test_no_recording_is_left_out(recordings):
    analytics = {f"{f.parent.name}/{f.stem}" for f in recordings.glob("analytics/*/*")}
    assert analytics == set(ANALYTICS)
    assert {file.stem for file in recordings.glob("cost-logs/*")} == set(COST_LOGS)
    assert len(list(recordings.glob("plans/*/*"))) == 8


@pytest.mark.parametrize("name", ANALYTICS)
def test_analytics(recordings, name):
    devices, op_name, own_ms, engine_ms, reason = ANALYTICS[name]
    plan = read_plan(recordings / f"analytics/{name}.mil")
    assert (plan.function, plan.basis, plan.compute_units) == ("main", "apple_estimate", "ane")
    assert "".join(op.device[0] for op in plan.placements) == devices
    assert sum(op.cost for op in plan.placements) == pytest.approx(1)
    (op,) = (op for op in plan.placements if op.name == op_name)
    assert op.runtime_ms[op.device] == pytest.approx(own_ms, rel=1e-3)
    assert op.runtime_ms.get("ANE") == (engine_ms and pytest.approx(engine_ms, rel=1e-3))
    assert op.supported == ({"CPU"} if reason else {"CPU", "ANE"})
    assert op.reasons == ((reason,) if reason else ())


@pytest.mark.parametrize("name", COST_LOGS)
def test_cost_logs(recordings, name):
    op_name, cpu_ms, engine_ms = COST_LOGS[name]
    op = read_plan(recordings / f"cost-logs/{name}.tap").placements[0]
    assert (op.name, op.device) == (op_name, None)
    assert op.runtime_ms == {"CPU": cpu_ms, "ANE": engine_ms}
    assert op.features["Runtime"] == engine_ms


def test_a_log_agrees_with_the_analytics_of_the_same_model(recordings):
    function = studies.wrapped().function()
    logged = read_plan(recordings / "cost-logs/aotfull.H16G.ctx.acos.tap", function)
    labelled = read_plan(recordings / "analytics/ctx/acos.mil", function)
    for ours, theirs in zip(logged.placements, labelled.placements, strict=True):
        assert (ours.name, ours.supported) == (theirs.name, theirs.supported)
        assert ours.runtime_ms == pytest.approx(theirs.runtime_ms, abs=1e-6)
    features = logged.placements[0].features
    assert (features["gFlopCnt"], features["GB/s"], features["Bound"]) == (0.0755, 0, "Memory")
    assert (features["inputChannelCount"], features["UsedDTree"]) == (64, "True")


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (studies.small, r"another model: 9 of its 9 ops, such as 'wrap_in0_0_conv' \(conv\)"),
        (
            lambda: studies.wrapped(size=16),
            r"is \[1, 64, 32, 32\] there and \[1, 64, 16, 16\] here",
        ),
        (lambda: studies.wrapped(kernel=1), r"the weight of 'wrap_in0_0_conv' is \[64, 64, 3, 3\]"),
    ],
)
def test_analytics_of_another_model(recordings, model, message):
    with pytest.raises(InputError, match=message):
        read_plan(recordings / "analytics/ctx/acos.mil", model().function())


def test_an_xcode_report(recordings):
    plan = read_plan(recordings / "plans/xcode-report-excerpt")
    assert (plan.source, plan.compute_units) == ("Xcode report (iPhone 16 Pro, iOS 26.5.2)", "all")
    assert [bare(op.type) for op in plan.placements] == [
        "conv",
        "reshape",
        "transpose",
        "layer_norm",
    ]
    conv = plan.placements[0]
    assert (conv.name, conv.device) == ("embeddings_1_cast_fp16", "ANE")
    assert (conv.supported, conv.cost) == ({"CPU", "GPU", "ANE"}, 0.0010738866194884397)
    timing = plan.timing
    assert (len(timing.predictions_ms), round(timing.predictions_ms[1], 3)) == (120, 12.804)
    stages = timing.compile_ms, timing.cold_load_ms, timing.warm_load_ms
    assert stages == pytest.approx((67.046, 1824.014, 21.142), abs=1e-3)


@pytest.mark.parametrize(
    ("name", "devices", "first"),
    [
        ("TextDecoder", {"CPU": 2, "ANE": 203}, ("#3", "ios16.gather", "CPU")),
        ("AudioEncoder", {"ANE": 883}, ("#7", "ios16.conv", "ANE")),
    ],
)
def test_whisperkit_plans_have_the_ops_that_their_metadata_counts(recordings, name, devices, first):
    plan = read_plan(recordings / f"plans/whisperkit/{name}.mlcomputeplan.json")
    assert Counter(op.device for op in plan.placements) == devices
    assert (plan.placements[0].name, plan.placements[0].type, plan.placements[0].device) == first
    assert sum(op.cost for op in plan.placements) == pytest.approx(1, abs=1e-3)
    metadata = recordings / f"plans/whisperkit/{name}.metadata.json"
    histogram = json.loads(metadata.read_text())[0]["mlProgramOperationTypeHistogram"]
    counted = {re.sub("(?<=.)(?=[A-Z])", "_", kind).lower(): n for kind, n in histogram.items()}
    assert Counter(op.type for op in plan.placements) == counted
    with pytest.raises(InputError, match="interface, but not where its ops run"):
        read_plan(metadata)


def test_a_coreml_cli_report(recordings):
    plan = read_plan(recordings / "plans/coreml-cli/ane-fallback.json")
    assert plan.source == "coreml-cli report (Apple M5 Pro, macOS 27.0)"
    assert {(op.device, op.supported) for op in plan.placements} == {("CPU", frozenset({"CPU"}))}
    assert Counter(op.reasons for op in plan.placements) == {
        (INT32,): 17,
        ('Unable to resolve operation input "y".',): 5,
        ("Unsupported gather index type",): 2,
    }
    assert (plan.placements[0].name, plan.placements[-1].type) == ("var_27", "ios17.gather")


def test_segmentation_analytics_as_text_and_as_csv(recordings):
    folder = recordings / "plans/segmentation-analytics"
    text = read_plan(folder / "without_compute_plan_output.txt")
    assert (text.function, text.compute_units) == ("main", "all")
    assert Counter(op.device for op in text.placements) == {"ANE": 114, "CPU": 4}
    scale, conv = text.placements[0], text.placements[3]
    assert (scale.name, scale.supported) == ("images__scaled__", {"CPU", "GPU"})
    assert scale.runtime_ms == {"CPU": 0.03010580000000001, "GPU": 0.0150529}
    assert scale.reasons == ("Invalid output tensor format: fp32",)
    assert (conv.type, conv.runtime_ms["ANE"]) == ("ios17.conv", 0.003691335258848058)

    b = Builder()
    x = b.input("images", "fp32", (1,))
    for op in text.placements:
        b.ops(bare(op.type), op.name, types=b.type_of(x), x=x)
    table = read_plan(folder / "without_compute_plan_2.csv", b.function(op.name))
    for ours, theirs in zip(table.placements, text.placements, strict=True):
        assert (ours.name, ours.device, ours.reasons) == (
            theirs.name,
            theirs.device,
            theirs.reasons,
        )
    assert table.placements[0].runtime_ms == {"CPU": 0.02617398376557666, "GPU": 0.0150529}


def test_a_real_report_names_its_chip(corpus):
    plans = corpus / "recordings" / "plans"
    assert read_plan(plans / "xcode-report-excerpt").target.label == "A18, iOS 26.5"
    assert read_plan(plans / "coreml-cli/ane-fallback.json").target.label == "M5 Pro, macOS 27"
