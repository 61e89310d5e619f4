"""FX modules, exported programs and `.pt2` files as graphs, and modules that follow our order."""

import copy
import pickle
import zipfile

import pytest
import torch
import torch.nn.functional as F
from torch import fx, nn
from torch.export import Dim, export
from torch.fx.experimental.proxy_tensor import make_fx
from torch.fx.passes.shape_prop import ShapeProp

import linearize
from benchmarks.torch_models import ResNet, Transformer, measured_peak
from linearize import GraphError
from linearize.adapters.torch import reorder, to_graph
from linearize.cli import main
from tests.adapters.torch.twins import assert_same, from_seed, images, texts

X = torch.randn(64, 16, generator=torch.Generator().manual_seed(0))


class Branches(nn.Module):
    """As written it holds every wide tensor at once; one at a time will do."""

    def __init__(self):
        super().__init__()
        self.ups = nn.ModuleList(nn.Linear(16, 1024) for _ in range(6))

    def forward(self, x):
        wide = [up(x) for up in self.ups]
        return torch.stack([each.sum(1) for each in wide])


def propagated(model):
    module = fx.symbolic_trace(model)
    ShapeProp(module).propagate(X)
    return module


SOURCES = {
    "shapes": propagated,
    "make_fx": lambda model: make_fx(model)(X),
    "export": lambda model: export(model, (X,)),
    "decomposed": lambda model: export(model, (X,)).run_decompositions(),
    "unlifted": lambda model: export(model, (X,)).module(),
}


@pytest.mark.parametrize("kind", SOURCES)
def test_reordered_module_takes_the_predicted_memory(kind):
    model = Branches().requires_grad_(False)
    source = SOURCES[kind](model)
    result, nodes = linearize.schedule(source), list(source.graph.nodes)
    assert result.optimal and set(result.order) <= set(nodes)
    assert result.given_peak == pytest.approx(measured_peak(lambda: model(X)), rel=0.02)
    module = reorder(source)
    assert_same(module(X), model(X))
    assert result.peak == pytest.approx(measured_peak(lambda: module(X)), rel=0.02)
    assert result.peak < result.given_peak / 5
    assert list(source.graph.nodes) == nodes


def test_scratch_memory_of_an_exported_model_is_predicted_for_every_run():
    model, x = nn.Conv2d(3, 250, 16, 16).requires_grad_(False), images(1, side=64)[0][0]
    program = export(model, (x,))
    module, peak = reorder(program), linearize.schedule(program).peak
    for _ in range(3):
        assert measured_peak(lambda: module(x)) == pytest.approx(peak, rel=0.005)


def test_other_calls_take_an_exported_program():
    program = export(Branches(), (X,))
    order = linearize.get_execution_order(program)
    assert linearize.peak_memory(program, order) < linearize.peak_memory(program)
    assert linearize.plan_arena(program).size < linearize.peak_memory(program)
    assert all(isinstance(node, fx.Node) for node, _ in linearize.control_edges(program))
    assert "linear" in linearize.to_dot(program).source


def test_graph_without_shapes_counts_tensors_and_says_so():
    module = fx.symbolic_trace(Branches())
    graph = to_graph(module)
    assert graph.unit == "tensors" and "no shapes" in graph.notes[0]
    assert linearize.peak_memory(to_graph(module, X)) > 6 * 64 * 1024 * 4


def test_reordered_module_shares_the_weights_and_can_be_saved():
    model = Branches()
    module = reorder(model, X)
    with torch.no_grad():
        model.ups[0].bias += 1
    assert_same(module(X), model(X))
    module = reorder(fx.symbolic_trace(model), X)
    assert_same(pickle.loads(pickle.dumps(module))(X), model(X))


@pytest.mark.parametrize(
    "case",
    [lambda: (ResNet(8, 2, 10), images(1)[0][0]), lambda: (Transformer(16, 2), texts()[0][0])],
)
def test_reordered_network_gives_the_same(case):
    model, x = case()
    assert_same(reorder(model.eval(), x)(x), model(x))


class Writer(nn.Module):
    def __init__(self):
        super().__init__()
        self.relu, self.drop, self.norm = nn.ReLU(True), nn.Dropout(), nn.BatchNorm1d(16)

    def forward(self, x):
        y = x * 2
        alias, before = y.reshape(-1), y.repeat(4, 1)
        self.relu(y)
        first, second = self.drop(x.repeat(8, 1)), F.dropout(x.repeat(2, 1))
        large, small = self.norm(first), self.norm(second)
        x.add_(1)
        return small.sum() + large.sum() + before.sum() + alias.sum() + x.sum()


@pytest.mark.parametrize("example", [None, X], ids=["no shapes", "shapes"])
def test_writes_draws_and_statistics_keep_their_meaning(example, any_order):
    for _ in range(10):
        model, twin, x, y = Writer(), Writer(), X.clone(), X.clone()
        module = reorder(fx.symbolic_trace(model), example)
        assert_same((from_seed(module, x), x), (from_seed(twin, y), y))
        assert_same(model.state_dict(), twin.state_dict())


class Regions(Branches):
    def forward(self, x, *, scale):
        with torch.autocast("cpu", torch.bfloat16):
            rough = self.ups[0](x)
        with torch.no_grad():
            fixed = self.ups[1](x)
        picked = torch.cond(x.sum() > 0, torch.sin, torch.cos, (x,))
        return {"sum": (rough + fixed).sum() * scale, "rows": x[x[:, 0] > 0], "picked": picked}


def test_regions_branches_keywords_and_data_dependent_shapes_survive(any_order):
    model, scale = Regions(), torch.tensor(2.0)
    module = reorder(export(model, (X,), {"scale": scale}))
    for x in (X, -X):
        assert_same(module(x, scale=scale), model(x, scale=scale))


def test_dynamic_dimension_stays_dynamic():
    model = Branches()
    program = export(model, (X,), dynamic_shapes=({0: Dim("batch")},))
    assert "dynamic" in to_graph(program).notes[0]
    assert_same(reorder(program)(X[:5]), model(X[:5]))


def test_pt2_file_is_read_by_load_and_by_the_command(tmp_path, capsys):
    program = export(Branches(), (X,))
    torch.export.save(program, path := tmp_path / "model.pt2")
    result = linearize.schedule(linearize.load(path))
    assert result.peak == linearize.schedule(program).peak
    assert set(result.order) <= {node.name for node in program.graph.nodes}
    assert main(["order", str(path)]) == 0
    assert "optimal" in capsys.readouterr().out


def other_zip(path):
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("notes.txt", "hello")


@pytest.mark.parametrize(
    "write", [lambda p: p.write_bytes(b""), lambda p: torch.save({"x": X}, p), other_zip]
)
def test_file_that_is_no_exported_program_is_refused(write, tmp_path, capfd):
    write(path := tmp_path / "model.pt2")
    with pytest.raises(GraphError, match=r"torch\.export\.save"):
        linearize.load(path)
    assert "Traceback" not in capfd.readouterr().err


class Moody(nn.Module):
    def forward(self, x):
        return x.sin() if x.sum() > 0 else x


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: linearize.schedule(Branches()), "torch.export.export"),
        (lambda: reorder(Branches()), "example inputs"),
        (lambda: reorder(X), "not a graph"),
        (lambda: reorder(Moody(), X), "cannot export"),
        (lambda: to_graph(fx.symbolic_trace(Branches()), X[:, :3]), "ups_0"),
        (lambda: to_graph(fx.symbolic_trace(Branches()), ()), "1 input"),
        (lambda: to_graph(export(Branches(), (X,)), X), "own shapes"),
    ],
)
def test_bad_source_is_named(call, cause):
    with pytest.raises(GraphError, match=cause):
        call()


@pytest.fixture
def compile_():
    torch.compiler.reset()
    return lambda model, **options: torch.compile(model, backend="linearize", **options)


def test_compiled_inference_takes_less_memory(compile_):
    model = Branches()
    with torch.no_grad():
        compiled = compile_(model, options={"method": "fast"})
        assert_same(compiled(X), model(X))
        assert measured_peak(lambda: compiled(X)) < measured_peak(lambda: model(X)) / 5


@pytest.mark.filterwarnings("error:a graph keeps")
@pytest.mark.parametrize("network", ["transformer", "resnet"])
def test_compiled_training_matches_eager(network, compile_):
    if network == "resnet":
        model, inputs = ResNet(8, 1, 10), [images(1, size)[0][0] for size in (4, 4)]
    else:
        model, inputs = Transformer(16, 1), [texts(1, size)[0][0] for size in (4, 3)]
    twin, compiled = copy.deepcopy(model), compile_(model)
    for x in inputs:
        for each in (twin, compiled):
            from_seed(each, x).square().mean().backward()
    torch.testing.assert_close(model.state_dict(), twin.state_dict())
    torch.testing.assert_close(*([p.grad for p in m.parameters()] for m in (model, twin)))


def test_compiled_view_survives_a_kernel_with_other_strides_than_its_fake(compile_):
    def function(x):
        return F.batch_norm(x.view(4, 16, 16).mT, None, None, training=True).mT.flatten()

    torch.testing.assert_close(compile_(function)(X), function(X))


def test_compiled_code_with_a_graph_break_and_a_written_input_matches_eager(compile_):
    def function(x):
        before = x.repeat(4, 1)
        x.mul_(2)
        return before.sum() + x.sum() if x.max() > 0 else x

    x, y = X.clone(), X.clone()
    assert_same((compile_(function)(x), x), (function(y), y))
