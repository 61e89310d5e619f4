"""The page in a real browser. Every test also fails on a console error or a network request."""

import os
import shutil

import pytest

import linearize
from linearize import Graph, Schedule
from linearize._support.units import format_size
from tests.oracles import random_graph

playwright = pytest.importorskip("playwright.sync_api")

CHROMIUM = os.environ.get("CHROMIUM") or shutil.which("chromium") or shutil.which("google-chrome")
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]
HOSTILE = "</script><b>"

pytestmark = pytest.mark.skipif(not CHROMIUM, reason="no Chromium on the PATH or in $CHROMIUM")


@pytest.fixture(scope="module")
def browser():
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=CHROMIUM, args=QUIET)


@pytest.fixture
def show(browser, tmp_path):
    context, path, faults = browser.new_context(offline=True), tmp_path / "report.html", []
    page = context.new_page()
    playwright.expect.set_options(timeout=30_000)
    page.on("console", lambda message: faults.append(message.text))
    page.on("pageerror", faults.append)
    page.on("request", lambda r: r.url.startswith((path.as_uri(), "data:")) or faults.append(r.url))

    def show(source):
        linearize.write_report(source, path)
        page.goto(path.as_uri())
        page.wait_for_selector("body.ready")
        return page

    yield show
    context.close()
    assert not faults


def listed(page, kind="tensor"):
    names = page.locator(f"#tensors .{kind} .name").all_text_contents()
    sizes = page.locator(f"#tensors .{kind} .size").all_text_contents()
    return dict(zip(names, sizes, strict=True))


def live(graph, order, step):
    return {n: format_size(size) for n, size in linearize.live_tensors(graph, order, step).items()}


def point_at(page, step):
    """The place in the window of a step of the memory plot."""
    page.locator("#profile").scroll_into_view_if_needed()
    box = page.locator("#profile .nsewdrag").bounding_box()
    start, end = page.evaluate("byId('profile').layout.xaxis.range")
    return box["x"] + box["width"] * (step - start) / (end - start), box["y"] + box["height"] / 2


def drawn(page):
    return dict(
        zip(*page.evaluate("[0, 1].map(i => byId('profile').data[1]['xy'[i]])"), strict=True)
    )


def test_picking_a_step_lists_the_tensors_that_the_memory_model_finds_live(show):
    results = (linearize.schedule(random_graph(seed, max_ops=24)) for seed in range(100))
    result = next(r for r in results if r.peak < r.given_peak and len(r.order) > 15)
    graph, page = result.graph, show(result)
    step = int(page.input_value("#step"))
    assert linearize.memory_profile(graph, result.order)[step] == result.peak
    assert listed(page) == live(graph, result.order, step)
    assert f"step {step} ·" in page.text_content("#graph .peak")
    figures = page.locator("dd b").all_text_contents()[:3]
    assert figures == list(map(format_size, (result.given_peak, result.peak, result.lower_bound)))

    page.mouse.move(*point_at(page, 3))
    page.mouse.click(*point_at(page, 3))
    playwright.expect(page.locator("#step")).to_have_value("3")
    assert listed(page) == live(graph, result.order, 3)
    for choice, order in (("scheduled", result.order), ("given", None)):
        page.select_option("#order", choice)
        for step in range(0, len(graph), 3):
            page.fill("#step", str(step))
            assert listed(page) == live(graph, order, step)


def test_tensors_are_grouped_by_op_type_or_name_prefix(show):
    graph = Graph()
    graph.add_op("net/stem/conv", [graph.add_tensor("net/image", 1)], size=100, type="Conv")
    graph.add_op("net/stem/relu", ["net/stem/conv"], size=20, type="Relu")
    graph.add_op(
        "net/head/conv", ["net/stem/conv", "net/stem/relu", "net/image"], size=300, type="Conv"
    )
    page = show(graph)
    assert listed(page, "group") == {"Conv": "400 B"}
    assert list(listed(page)) == ["net/head/conv", "net/stem/conv", "net/stem/relu", "net/image"]
    page.select_option("#grouping", "prefix")
    assert listed(page, "group") == {"stem": "120 B"}


def test_markup_in_a_name_shows_as_text_in_light_and_dark(show):
    graph = Graph(HOSTILE)
    graph.add_op(HOSTILE, [graph.add_tensor("<!--<script>", 1)], size=10, type="<img src=x>")
    graph.notes.append("$data <img src=x>")
    page = show(graph)
    for place in ("h1", "#findings", "#picked", "#tensors", "#graph", "#arena"):
        assert HOSTILE in page.text_content(place)
    assert page.locator("img").count() == 0
    assert page.locator("script").count() == 3

    ink = "getComputedStyle(document.querySelector('#profile .xtick text')).fill"
    light = page.evaluate(ink)
    page.emulate_media(color_scheme="dark")
    playwright.expect(page.locator("#profile .xtick text").first).not_to_have_css("fill", light)


def test_thinning_keeps_a_one_step_peak_and_zooming_brings_back_every_step(show):
    graph, count, spike = Graph(), 31_000, 12_345
    for at in range(count):
        inputs = [at - 1] if at else []
        graph.add_op(at, inputs, size=1 + at % 7, workspace=1000 * (at == spike))
    profile = linearize.memory_profile(graph)
    page = show(Schedule(list(range(count)), max(profile), 0, max(profile), graph))
    assert len(drawn(page)) < 2100
    assert drawn(page)[spike] == max(profile)

    page.mouse.move(*point_at(page, spike - 400))
    page.mouse.down()
    page.mouse.move(*point_at(page, spike + 400), steps=4)
    page.mouse.up()
    playwright.expect(page.locator("#profile .xtick text").last).not_to_have_text("30,000")
    near = range(spike - 300, spike + 300)
    assert drawn(page).items() >= {step: profile[step] for step in near}.items()
    page.mouse.dblclick(*point_at(page, spike))
    playwright.expect(page.locator("#profile .xtick text").last).to_have_text("30,000")
    assert drawn(page)[spike] == max(profile)


def test_a_long_list_of_tensors_opens_in_parts(show):
    graph = Graph()
    graph.add_op("sum", [graph.add_tensor(f"x{at}", at) for at in range(150)])
    page = show(graph)
    assert list(listed(page))[:2] == ["x149", "x148"]
    assert len(listed(page)) == 30
    page.click("#tensors .more button")
    assert len(listed(page)) == 150


def test_the_progress_plot_holds_the_searchs_history(show):
    searches = (linearize.Search(random_graph(seed, max_ops=30)) for seed in range(100))
    search = next(search for search in searches if search.run().peak < search.given_peak)
    peaks = show(search).evaluate("byId('progress').data[0].y")
    assert peaks == [point.peak for point in search.history.points()]
    assert peaks[0] > peaks[-1]


def test_an_empty_graph_has_a_page(show):
    assert "0 B" in show(Graph()).text_content("#verdict")
