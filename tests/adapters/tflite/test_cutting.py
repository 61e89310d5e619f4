"""Models with cut operators, against the real TFLite Micro."""

import io
import json
import random
import subprocess
import zipfile

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as fb
from ai_edge_litert.interpreter import Interpreter

from linearize import BudgetError, LinearizeError
from linearize.adapters.tflite import measure, optimize, rules
from linearize.adapters.tflite.building import build
from linearize.adapters.tflite.cutting import _MicroLowering, cuttable_graph
from linearize.adapters.tflite.model import parse
from linearize.cli import main
from tests.adapters.tflite.convnets import VALID, ConvNet, bottleneck_net, random_convnet
from tests.adapters.tflite.nets import run_micro, unpack
from tests.cutting import every_cut, random_cuts
from tests.oracles import SHARED

SHAPE = 2, 9, 6, 4
PADS = [(0, 0), (2, 1), (0, 3), (1, 1)]
UNARY = ["RELU", "RELU6", "ELU", "HARD_SWISH", "LOGISTIC", "TANH", "ABS", "LOG_SOFTMAX"]
UNARY_IN_FLOAT = [
    "NEG",
    "SQUARE",
    "EXP",
    "SIN",
    "COS",
    "FLOOR",
    "CEIL",
    "ROUND",
    "SQRT",
    "RSQRT",
    "LOG",
]
REDUCTIONS = ["MEAN", "SUM", "REDUCE_MAX", "REDUCE_MIN"]


def converted(net, kind, x, dtype):
    return net.op(kind, [x], net.tensor(SHAPE, dtype, 0.03 if dtype != "float32" else None))


def weighted(net, kind, x):
    other = net.constant(net.numbers.integers(1, 60, (6, 4)), net.dtype)
    net.graph.tensors[other].quantization = net.scales(x)
    return net.binary(kind, x, other)


def resized(net, kind, x):
    options = fb.ResizeBilinearOptionsT if "BILINEAR" in kind else fb.ResizeNearestNeighborOptionsT
    return net.moved(kind, x, [2, 18, 9, 4], [18, 9], options=options(halfPixelCenters=True))


def squeezed(net, kind, x):
    x = net.moved("RESHAPE", x, [18, 1, 6, 4], [18, 1, 6, 4])
    return net.moved(kind, x, [18, 6, 4], options=fb.SqueezeOptionsT())


# One operator of each kind that has a rule.
OPERATORS = {
    "CONV_2D": lambda net, _, x: net.conv(x, 5, (3, 2), (2, 1), (1, 2)),
    "DEPTHWISE_CONV_2D": lambda net, _, x: net.depthwise(x, 2, (2, 3), (1, 2), (3, 1)),
    "FULLY_CONNECTED": lambda net, _, x: net.fully_connected(x, 130, keep=False),
    "AVERAGE_POOL_2D": lambda net, kind, x: net.pool(x, kind),
    "MAX_POOL_2D": lambda net, kind, x: net.pool(x, kind, padding=VALID),
    "PAD": lambda net, kind, x: net.pad(x, PADS, kind),
    "PADV2": lambda net, kind, x: net.pad(x, PADS, kind),
    "RESHAPE": lambda net, kind, x: net.moved(kind, x, [2, 6, 36], [2, 6, -1]),
    "EXPAND_DIMS": lambda net, kind, x: net.moved(
        kind, net.moved("RESHAPE", x, [2, 9, 24], [2, 9, 24]), [2, 1, 9, 24], -3
    ),
    "SQUEEZE": squeezed,
    "TRANSPOSE": lambda net, kind, x: net.moved(kind, x, [6, 2, 4, 9], [2, 0, 3, 1]),
    "CONCATENATION": lambda net, _, x: net.concatenate(x, 2),
    "SOFTMAX": lambda net, kind, x: net.unary(kind, x, fb.SoftmaxOptionsT(1)),
    "LEAKY_RELU": lambda net, kind, x: net.unary(kind, x, fb.LeakyReluOptionsT(0.2)),
    "QUANTIZE": lambda net, kind, x: converted(net, kind, x, "int16"),
    "DEQUANTIZE": lambda net, kind, x: converted(net, kind, x, "float32"),
    "CAST": lambda net, kind, x: converted(net, kind, x, "float32"),
    **dict.fromkeys(["RESIZE_NEAREST_NEIGHBOR", "RESIZE_BILINEAR"], resized),
    **dict.fromkeys(UNARY + UNARY_IN_FLOAT, ConvNet.unary),
    **dict.fromkeys(
        ["ADD", "SUB", "MUL", "DIV", "MAXIMUM", "MINIMUM", "SQUARED_DIFFERENCE", "PRELU"], weighted
    ),
    **dict.fromkeys(
        REDUCTIONS,
        lambda net, kind, x: net.moved(kind, x, [2, 4], [1, -2], options=fb.ReducerOptionsT()),
    ),
}


def outputs_of(data):
    return run_micro(data, invocations=1, arena_size=1 << 20)[0]


@pytest.fixture(autouse=True)
def few_nested_cuts(request, monkeypatch):
    """Trying every nested cut takes most of the time, and only the public models must be best."""
    if "by_hand" not in request.fixturenames:
        monkeypatch.setattr("linearize.fitting.split.choice._WORK_FOR_NESTING", 15_000)


@pytest.fixture(scope="module")
def small():
    net, x = bottleneck_net()
    return net.finish(x)


@pytest.mark.parametrize("kind", rules._RULES)
def test_each_rule_holds_against_the_real_kernel(kind):
    dtypes = {"DEQUANTIZE": ["int8"]} | dict.fromkeys([*UNARY_IN_FLOAT, "DIV"], ("float32",))
    for dtype in dtypes.get(kind, ["float32", "int8"]):
        net = ConvNet(dtype)
        model = parse(net.finish(OPERATORS[kind](net, kind, net.image(*SHAPE))))
        graph, expected = cuttable_graph(model), outputs_of(model.data)
        cuts = list(every_cut(graph, _MicroLowering(model=model), counts=[3]))
        assert any(name.startswith(kind) for cut in cuts for name in cut.op_origins)
        for cut in cuts:
            assert outputs_of(build(model, cut)) == expected


@pytest.mark.parametrize("seed", range(60))
def test_random_networks_give_identical_outputs_after_any_cuts(seed):
    model, rng = parse(random_convnet(seed)), random.Random(seed)
    graph, expected = cuttable_graph(model), outputs_of(model.data)
    for times in (1, 1, 2):
        cut = random_cuts(graph, _MicroLowering(model=model), rng, times)
        assert outputs_of(build(model, cut)) == expected


def test_a_budget_is_met_in_the_runtime_by_the_fewest_means(small):
    plain = optimize(small)
    assert not plain.cuts and len(unpack(plain.model).subgraphs[0].operators) == 5
    assert optimize(small, budget=plain.arenas.optimized.total).model == plain.model
    by_channels = optimize(small, budget="85%", verify=True)
    assert by_channels.extra_cost == 0 and by_channels.new_kinds == ("CONCATENATION",)
    result = optimize(small, budget="32KiB", verify=True)
    assert result.arenas.optimized.total == measure(result.model).total <= 32 * 1024
    assert run_micro(result.model, arena_size=32 * 1024)[0] == run_micro(small)[0]
    assert f"register {', '.join(result.new_kinds)}" in result.notes[-1]
    assert {"CONCATENATION", "SLICE"} <= set(result.new_kinds)
    macs = [
        sum(rules.macs(main, op) for op in main.operators)
        for main in (parse(data).subgraphs[0] for data in (small, result.model))
    ]
    assert 0 < result.extra_cost == pytest.approx(macs[1] / macs[0] - 1)


def test_a_budget_costs_no_more_work_than_a_smaller_arena_does():
    """The estimates rule out the cheaper cuts here, which fit once their parts are reordered."""
    net = ConvNet("int8")
    x = net.conv(net.image(1, 80, 80, 3), 16, (3, 3), (2, 2))
    for width in (64, 96):
        x = net.conv(net.depthwise(net.conv(x, width), stride=(2, 2)), 16)
    result = optimize(net.finish(x), budget="63KiB")
    assert result.arenas.optimized.total <= 63 * 1024 and 0 < result.extra_cost < 0.04


def test_a_miss_names_an_arena_that_can_be_had(small):
    with pytest.raises(BudgetError, match=r"smallest arena found is .*it holds") as miss:
        optimize(small, budget="4KiB", max_extra_cost="3%")
    again = optimize(small, budget=miss.value.peak, max_extra_cost="3%")
    assert measure(again.model).total <= miss.value.peak == measure(miss.value.result.model).total
    assert again.extra_cost <= 0.03


def test_all_else_in_the_file_survives():
    net, x = bottleneck_net("float32", 16)
    net.add_metadata("about", b"kept")
    ends = [fb.TensorMapT("image", net.graph.inputs[0])], [fb.TensorMapT("map", x)]
    net.model.signatureDefs = [fb.SignatureDefT(*ends, "serve", 0)]
    for tensor in net.graph.tensors:
        tensor.shapeSignature = None if tensor.buffer else [-1, *tensor.shape[1:]]
    file = io.BytesIO(data := net.finish(x))
    with zipfile.ZipFile(file, "a") as archive:
        archive.writestr("labels.txt", "cat")
    result = optimize(file.getvalue(), budget="70%")
    assert result.cuts and zipfile.ZipFile(io.BytesIO(result.model)).read("labels.txt") == b"cat"
    root = fb.Model.GetRootAs(result.model)
    assert root.Buffers(root.Metadata(0).Buffer()).DataAsNumpy().tobytes() == b"kept"
    tables = [root.Buffers(n)._tab for n in range(root.BuffersLength())]
    assert all(table.Vector(table.Offset(4)) % 16 == 0 for table in tables if table.Offset(4))
    batch = np.random.default_rng(0).normal(size=(3, 16, 16, 1)).astype("f")
    old, new = (
        Interpreter(model_content=content).get_signature_runner("serve")(image=batch)["map"]
        for content in (data, result.model)
    )
    np.testing.assert_allclose(new, old, atol=1e-4)


def test_float_ends_are_named_and_can_become_int8():
    net = ConvNet("int8")
    image = net.op("QUANTIZE", [net.input([1, 40, 40, 3])], net.activation([1, 40, 40, 3], zero=7))
    last = net.conv(image, 2, (3, 3), (2, 2))
    data = net.finish(net.op("DEQUANTIZE", [last], net.tensor(net.shape(last))))
    with pytest.raises(BudgetError, match=r"the input 't0' \(19,200 B\).*--int8-io"):
        optimize(data, budget="12KiB")
    result = optimize(data, budget="12KiB", int8_io=True, verify=True)
    assert "input 0 is now int8: write round(x / 0.0399999991) +7" in result.notes[0]
    from tflite_micro import runtime

    values = np.random.default_rng(0).integers(-128, 128, (1, 40, 40, 3)).astype("i1")
    old, new = (
        runtime.Interpreter.from_bytes(model, arena_size=1 << 16) for model in (data, result.model)
    )
    old.set_input((values - np.float32(7)) * np.float32(0.04), 0), old.invoke()
    new.set_input(values, 0), new.invoke()
    zero = net.scales(last).zeroPoint[0]
    np.testing.assert_allclose(
        (new.get_output(0) - np.float32(zero)) * 0.04, old.get_output(0), 1e-6
    )


def test_other_builds_are_estimates_that_the_budget_holds_for(small):
    host = optimize(small).arenas.optimized
    board = optimize(small, kernels="cmsis-nn", pointer_bits=32).arenas.optimized
    assert "estimated for TFLite Micro, with 32-bit pointers and CMSIS-NN" in board.basis
    assert board.tail < host.tail
    # Under Helium, a 3 x 3 depthwise convolution unrolls four patches of 124 channels.
    net = ConvNet("int8")
    alone = net.finish(net.depthwise(net.image(1, 16, 16, 8)))
    assert optimize(alone, kernels="cmsis-nn").after - optimize(alone).after == 4 * 124 * 9
    result = optimize(small, budget="40KiB", kernels="CMSIS-NN", pointer_bits=32, verify=True)
    assert result.cuts and result.arenas.optimized.total <= 40 * 1024
    assert result.after >= run_micro(result.model)[1]


@pytest.mark.parametrize(
    "options",
    [{"max_extra_cost": 0.1}, {"budget": "lots"}, {"kernels": "xtensa"}, {"pointer_bits": 16}],
)
def test_bad_options_are_refused(small, options):
    with pytest.raises(LinearizeError, match=r"budget|xtensa|16"):
        optimize(small, **options)


def test_the_command_writes_a_header_or_says_what_fits(small, tmp_path, capsys):
    (model := tmp_path / "net.tflite").write_bytes(small)
    command = ["optimize", str(model), "-o", str(header := tmp_path / "net.h")]
    assert main([*command, "--budget", "2KiB", "--max-extra-cost", "0"]) == 1
    assert "The tail alone is too large" in capsys.readouterr().err and not header.exists()
    assert main([*command, "--budget", "85%", "--json"]) == 0
    arena = json.loads(capsys.readouterr().out)["arena"]["optimized"]["total"]
    program = f'#include "{header}"\n#include <stdio.h>\nint main(void) {{'
    program += "fwrite(net_data, 1, sizeof net_data, stdout);"
    program += f"return NET_ARENA_SIZE != {arena}; }}"
    compiler = ["cc", "-Wall", "-Werror", "-xc", "-", "-o", tmp_path / "dump"]
    subprocess.run(compiler, input=program, text=True, check=True)
    assert measure(subprocess.check_output(tmp_path / "dump")).total == arena
    assert ".AddConcatenation();" in header.read_text()


def test_each_point_of_a_sweep_is_written_by_its_flags(tmp_path, capsys):
    net = ConvNet("int8")
    x = net.conv(net.conv(net.conv(net.image(1, 48, 12, 1), 24), 24, (3, 3)), 1)
    (model := tmp_path / "net.tflite").write_bytes(net.finish(x))
    assert main(["optimize", str(model), "--sweep"]) == 0
    rows = [line.split() for line in capsys.readouterr().out.splitlines()[2:]]
    arenas = [int(row[0].replace(",", "")) for row in rows]
    assert len(rows) > 1 and arenas == sorted(arenas) and rows[-1][2] == "0.0%"
    assert main(["optimize", str(model), "-o", str(tmp_path / "new.tflite"), *rows[0][4:]]) == 0
    assert measure(tmp_path / "new.tflite").total == arenas[0]


@pytest.mark.parametrize(
    ("name", "by_hand"),
    [("vww_96_int8", 76_688), ("pretrainedResnet_quant", 44_976), ("kws_ref_model", 24_272)],
)
def test_public_models_take_no_more_than_when_cut_by_hand(name, by_hand):
    if not (path := SHARED / "public" / "tflite" / f"{name}.tflite").exists():
        pytest.skip("the public models are absent")
    result = optimize(path, budget="min", max_extra_cost="10%")
    assert result.extra_cost <= 0.1 and bool(result.cuts) == (name != "kws_ref_model")
    assert run_micro(result.model, 1, by_hand)[0] == run_micro(path.read_bytes(), 1)[0]
    assert before_last_pool(result.model) == before_last_pool(path.read_bytes())


def before_last_pool(data):
    """Two class scores hide most faults, so end the model at its last feature map."""
    net, root = ConvNet("int8"), unpack(data)
    net.model, net.graph = root, root.subgraphs[0]
    kinds = [op.type for op in parse(data).subgraphs[0].operators]
    pool, *_ = net.graph.operators[kinds.index("AVERAGE_POOL_2D") :]
    del net.graph.operators[kinds.index("AVERAGE_POOL_2D") :]
    return outputs_of(net.finish(pool.inputs[0]))
