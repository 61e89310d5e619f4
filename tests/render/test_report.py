"""The page in a real browser. Every test also fails on a console error or a network request."""

import os
import re
import shutil
from types import SimpleNamespace

import pytest

import linearize
from linearize import Graph, Schedule
from linearize._support.units import format_size
from linearize.render.names import Names
from tests.oracles import random_graph
from tests.render.test_findings import skip_connection

playwright = pytest.importorskip("playwright.sync_api")

CHROMIUM = os.environ.get("CHROMIUM") or shutil.which("chromium") or shutil.which("google-chrome")
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]
SPIKE = 3042
HOSTILE = "</script><b>"

pytestmark = pytest.mark.skipif(not CHROMIUM, reason="no Chromium on the PATH or in $CHROMIUM")


@pytest.fixture(scope="module")
def browser():
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=CHROMIUM, args=QUIET)


@pytest.fixture
def show(browser, tmp_path):
    path, faults, contexts = tmp_path / "report.html", [], []

    def show(source, capacity=None, time_limit=0, **device):
        contexts.append(browser.new_context(offline=True, **device))
        page = contexts[-1].new_page()
        page.on("console", lambda message: faults.append(message.text))
        page.on("pageerror", lambda error: faults.append(error.stack))
        page.on("request", lambda r: r.url.startswith(("file:", "data:")) or faults.append(r.url))
        linearize.write_report(source, path, capacity=capacity, time_limit=time_limit)
        page.goto(path.as_uri())
        assert not faults
        return page

    yield show
    for context in contexts:
        context.close()
    assert not faults


@pytest.fixture(scope="module")
def improved():
    results = (linearize.schedule(random_graph(seed, max_ops=24)) for seed in range(100))
    return next(r for r in results if r.peak < 0.8 * r.given_peak and len(r.order) > 15)


@pytest.fixture(scope="module")
def long_chain():
    graph = Graph()
    for at in range(6000):
        graph.add_op(at, [at - 1] * (at > 0), size=100 + at % 7, workspace=9000 * (at == SPIKE))
    peak = linearize.peak_memory(graph)
    return Schedule(list(range(len(graph))), peak, 0, peak, graph)


def layers():
    """Each layer keeps two tensors for the end, and reads a view of its weight."""
    graph, kept = Graph(), []
    for at in range(3):
        scope = f"net.layers.{at}"
        weight = graph.add_tensor(f"{scope}.mlp.weight", 1000, persistent=True)
        view = graph.add_op(f"t_{at}", [weight], alias_of=weight, scope=f"{scope}.mlp")
        facts = {"type": "mm", "scope": f"{scope}.mlp", "source": "net.py:7"}
        kept.append(graph.add_op(f"mm_{at}", [view, *kept[-1:]], size=100, **facts))
        facts = {"type": "softmax", "scope": f"{scope}.attn", "source": "net.py:12"}
        kept.append(graph.add_op(f"softmax_{at}", kept[-1:], size=20, **facts))
    graph.add_op("sum", kept, size=1, type="sum", scope="net.head")
    return graph


def listed(page, kind="tensor"):
    names = page.locator(f"#tensors .{kind} .name").all_text_contents()
    sizes = page.locator(f"#tensors .{kind} .size").all_text_contents()
    return dict(zip(names, sizes, strict=True))


def live(graph, order, step):
    sizes, names = linearize.live_tensors(graph, order, step), Names(graph)
    return {names.tensor(name): format_size(size) for name, size in sizes.items()}


def point_at(page, step, size=0):
    """The place in the window of a step and a size of the memory plot."""
    page.locator("#profile").scroll_into_view_if_needed()
    box = page.locator("#profile").bounding_box()
    x, y = page.evaluate(f"[axes.x({step}), Math.min(axes.y({size}), axes.bottom - 2)]")
    return box["x"] + x, box["y"] + y


def drawn(page):
    """The size that the plot's line has at each step at which it turns."""
    path = page.get_attribute("#profile .line.scheduled", "d")
    turns = [list(map(float, pair)) for pair in re.findall(r"[MH]([-\d.]+)[ V]([-\d.]+)", path)]
    (x0, x1), (y0, y1) = page.evaluate("[[0, 1].map(axes.x), [0, 1].map(axes.y)]")
    return {round((x - x0) / (x1 - x0) + 0.5): (y - y0) / (y1 - y0) for x, y in turns}


def ticks(page, axis="x"):
    return page.locator(f"#profile .{axis}tick").all_text_contents()


def drag(page, start, end):
    page.mouse.move(*point_at(page, start))
    page.mouse.down()
    page.mouse.move(*point_at(page, end), steps=3)
    page.mouse.up()


def test_picking_a_step_lists_the_tensors_that_the_memory_model_finds_live(show, improved):
    graph, page = improved.graph, show(improved)
    step = int(page.input_value("#step"))
    assert step == linearize.memory_profile(graph, improved.order).index(improved.peak)
    assert listed(page) == live(graph, improved.order, step)
    assert f"step {step} ·" in page.text_content("#graph .peak")
    sizes = improved.given_peak, improved.peak, improved.lower_bound
    assert page.locator("#figures b").all_text_contents()[-3:] == list(map(format_size, sizes))

    page.mouse.click(*point_at(page, 3))
    assert page.input_value("#step") == "3"
    assert listed(page) == live(graph, improved.order, 3)
    for choice, order in (("scheduled", improved.order), ("given", None)):
        page.select_option("#order", choice)
        for step in range(0, len(graph), 5):
            page.fill("#step", str(step))
            assert listed(page) == live(graph, order, step)


def test_the_orders_share_step_and_zoom_and_a_click_picks_the_line_under_it(show, improved):
    page, profile = show(improved), linearize.memory_profile(improved.graph)
    page.fill("#step", "5")
    page.click("#zoom-in")
    zoomed = ticks(page)
    page.select_option("#order", "given")
    assert (page.input_value("#step"), ticks(page)) == ("5", zoomed)

    page.select_option("#order", "scheduled")
    page.click("#zoom-all")
    page.mouse.click(*point_at(page, step := profile.index(max(profile)), max(profile)))
    assert (page.input_value("#order"), page.input_value("#step")) == ("given", str(step))
    assert listed(page) == live(improved.graph, None, step)


def test_tensors_are_grouped_by_module_line_type_or_prefix(show):
    page = show(layers())
    assert listed(page, "group") == {
        "net": "361 B",
        "layers.*": "360 B",
        "mlp": "300 B",
        "attn": "60 B",
    }
    assert "net.layers.0.mlp · net.py:7" in page.text_content("#tensors .tensor")
    page.click("#tensors .group >> text=mlp")
    assert "mm_0" not in listed(page) and "softmax_0" in listed(page)
    page.check("#with-persistent")
    assert listed(page, "group")["mlp"] == "3.30 kB"
    page.uncheck("#with-persistent")
    for grouping, groups in {
        "scope": {"net": "361 B", "layers": "360 B", **dict.fromkeys("012", "120 B")},
        "source": {"net.py:7": "300 B", "net.py:12": "60 B"},
        "type": {"mm": "300 B", "softmax": "60 B"},
        "prefix": {"mm": "300 B", "softmax": "60 B"},
    }.items():
        page.select_option("#grouping", grouping)
        assert listed(page, "group") == groups


def test_tensors_views_weights_and_ops_are_found_by_name(show):
    page = show(layers())

    def found(query):
        page.fill("#query", query)
        page.press("#query", "Enter")
        return page.input_value("#step"), page.text_content("#found")

    step, text = found("MM_1")
    assert step == "4" and "100 B, live in steps 4–9" in text and "net.py:7" in text  # noqa: RUF001
    band = page.locator("#profile .life").bounding_box()
    ends = point_at(page, 3.5)[0], point_at(page, 9.5)[0]
    assert (band["x"], band["x"] + band["width"]) == pytest.approx(ends, abs=1)
    assert page.text_content("#arena .found").startswith("mm_1: 100 B")
    assert "t_2 is a view of net.layers.2.mlp.weight" in found("t_2")[1]
    step, text = found("1.mlp weight")
    assert step == "3" and "1.00 kB, persistent" in text
    page.click("#found >> text=mm_1")
    assert "It reads t_1 (view, 1.00 kB), softmax_0" in page.text_content("#found")
    page.fill("#query", "net.py:12")
    assert page.locator(".match").count() == 6
    page.fill("#query", "absent")
    assert "No op or tensor" in page.text_content("#matches")
    page.click("#arena rect:has(title:text('softmax_2'))")
    assert page.text_content("#found b") == "softmax_2"


def test_the_arenas_labels_stay_inside_their_boxes(show):
    graph, last = Graph(), []
    for at in range(12):
        last = [graph.add_op(f"DEPTHWISE_MMMMMMMMWWWWWWWW_{at}", last, size=100 * (1 + at % 5))]
    boxes = show(graph).eval_on_selector_all(
        "#arena rect + text[transform]",
        "all => all.map(t => [t, t.previousElementSibling].map(e => e.getBoundingClientRect()))",
    )
    assert len(boxes) == 12
    assert all(text[side] <= box[side] for text, box in boxes for side in ("width", "height"))


def test_markup_in_a_name_shows_as_text_in_light_and_dark(show):
    graph = Graph(HOSTILE)
    facts = dict.fromkeys(("type", "scope", "source"), "<img src=x>")
    graph.add_op(HOSTILE, [graph.add_tensor("<!--<script>", 1)], size=10, **facts)
    graph.notes.append("$data <img src=x>")
    page = show(graph)
    page.fill("#query", "script")
    assert HOSTILE in page.text_content("#matches")
    page.press("#query", "Enter")
    for place in ("h1", "#findings", "#picked", "#tensors", "#graph", "#arena", "#found"):
        assert HOSTILE in page.text_content(place)
    assert (page.locator("img").count(), page.locator("script").count()) == (0, 2)

    ink = "getComputedStyle(document.querySelector('#profile .xtick')).fill"
    light = page.evaluate(ink)
    page.emulate_media(color_scheme="dark")
    assert page.evaluate(ink) != light


def test_thinning_keeps_a_one_step_peak_and_zooming_brings_back_every_step(show, long_chain):
    page, profile = show(long_chain), linearize.memory_profile(long_chain.graph)
    whole, sizes = ticks(page), drawn(page)
    assert len(sizes) < 2100
    assert sizes[SPIKE] == pytest.approx(max(profile), rel=0.001)

    drag(page, 1000, 1400)
    near = range(1050, 1350)
    assert list(map(drawn(page).get, near)) == pytest.approx([profile[s] for s in near], abs=0.1)
    assert all(195 <= int(tick.split()[0]) <= 215 for tick in ticks(page, "y"))
    page.mouse.dblclick(*point_at(page, 1200))
    assert (ticks(page), page.input_value("#step")) == (whole, str(SPIKE))


def test_the_keyboard_picks_and_zooms(show, long_chain):
    page = show(long_chain)
    whole = ticks(page)
    page.focus("#step")
    for key in ("Home", "Delete", "5"):
        page.keyboard.press(key)
    assert page.input_value("#step") == "5042" and "step 5,042" in page.text_content("#picked")

    page.focus("#profile")
    for key in (*"+" * 9, "ArrowRight"):
        page.keyboard.press(key)
    assert page.input_value("#step") == "5043" and "5,042" in ticks(page)
    assert "5,034" not in ticks(page)
    page.keyboard.press("-")
    assert "5,034" in ticks(page)
    page.keyboard.press("0")
    assert ticks(page) == whole


def test_on_a_phone_a_vertical_swipe_scrolls_and_a_level_one_zooms(show, improved):
    page = show(improved, viewport={"width": 390, "height": 700}, has_touch=True, is_mobile=True)
    assert page.evaluate("document.documentElement.scrollWidth") == 390
    touch, whole = page.context.new_cdp_session(page), ticks(page)

    def swipe(across, down):
        x, y = point_at(page, 2, improved.peak / 2)
        before = page.evaluate("scrollY")
        for at, kind in enumerate(["touchStart", *["touchMove"] * 4, "touchEnd"]):
            points = [{"x": x + across * at, "y": y + down * at}] * (kind != "touchEnd")
            touch.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": points})
        return before

    swipe(25, 0)
    assert ticks(page) != whole
    page.click("#zoom-all")
    page.wait_for_function("top => scrollY > top", arg=swipe(2, -25))
    assert ticks(page) == whole


def test_a_long_list_of_tensors_opens_in_parts(show):
    graph = Graph()
    graph.add_op("sum", [graph.add_tensor(f"x{at}", at) for at in range(150)])
    page = show(graph)
    page.select_option("#grouping", "none")
    assert list(listed(page))[:2] == ["x149", "x148"]
    assert len(listed(page)) == 30
    page.click("#tensors .more button")
    assert len(listed(page)) == 150


def test_the_progress_plot_holds_the_searchs_history(show):
    searches = (linearize.Search(random_graph(seed, max_ops=30)) for seed in range(100))
    search = next(search for search in searches if search.run().peak < search.given_peak)
    tips = show(search).locator("#progress circle.scheduled").all_text_contents()
    peaks = [f"peak {format_size(point.peak)}" for point in search.history.points()]
    assert [tip.partition(" after")[0] for tip in tips] == peaks
    assert peaks[0] != peaks[-1]


def test_a_fit_is_shown_with_what_it_changed(show):
    page = show(linearize.fit(skip_connection().graph, 500), capacity="1kB")
    assert "fits in 1.00 kB by recomputation, for 16.7% more work" in page.text_content("#verdict")
    assert page.inner_text("#budgets li") == "other ops: 1 op recomputed"
    assert page.locator("#runtime").is_hidden()


def test_an_object_stands_for_its_fit_or_its_schedule(show):
    fit = linearize.fit(skip_connection().graph, 500)
    rebuilt = linearize.schedule(linearize.examples.chain(3))  # it shares no name with the fit
    for plan, total in [
        (SimpleNamespace(fit=fit), fit.peak),
        (SimpleNamespace(fit=fit, schedule=rebuilt, state_size=10**6), rebuilt.peak + 10**6),
    ]:
        page = show(plan)
        assert f"This plan needs {format_size(total)}" in page.text_content("#verdict")
        assert page.inner_text("#budgets li") == "other ops: 1 op recomputed"
    for no_fit in (None, print):
        page = show(SimpleNamespace(fit=no_fit, schedule=rebuilt))
        assert page.text_content("#figures .scheduled b") == format_size(rebuilt.peak)
        assert page.locator("#runtime").is_visible()


def test_an_empty_graph_has_a_page(show):
    assert "0 B" in show(Graph()).text_content("#verdict")


def test_a_small_graph_has_a_small_page(tmp_path, improved):
    linearize.write_report(improved, tmp_path / "report.html", time_limit=0)
    assert (tmp_path / "report.html").stat().st_size < 150_000
