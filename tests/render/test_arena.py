from xml.etree import ElementTree

import pytest

from linearize import Graph, pack, plan_arena
from linearize.render.arena import arena_svg
from linearize.render.names import Names


def test_a_rectangle_shows_when_and_where_its_buffer_lives():
    packing = pack([(10, 14, 30), (12, 18, 10)], capacity=80)
    svg = ElementTree.fromstring(arena_svg(packing))
    plot, *boxes = svg.iterfind("{*}rect")
    across, up = float(plot.get("width")) / 8, float(plot.get("height")) / 80
    for box, (_, start, end, size, offset, _) in zip(boxes, packing.buffers, strict=True):
        drawn = [float(box.get(name)) for name in ("x", "width", "y", "height")]
        wanted = [
            (start - 10) * across,
            (end - start) * across,
            (80 - offset - size) * up,
            size * up,
        ]
        assert drawn == pytest.approx(wanted, abs=0.51)
    assert "capacity: 80 B" in "".join(svg.itertext())


def test_the_picture_of_many_buffers_stays_small():
    svg = arena_svg(
        pack([(at, at + 1 + at % 50, 1 + at % 97) for at in range(50_000)], time_limit=0)
    )
    assert len(svg) < 1_000_000
    assert "48,000 smaller buffers" in "".join(ElementTree.fromstring(svg).itertext())


def test_an_empty_arena_can_be_drawn():
    assert "0 buffers" in ElementTree.fromstring(arena_svg(pack([]))).get("aria-label")


def test_a_narrow_box_has_its_label_turned_and_by_the_ops_type():
    graph = Graph()
    for at in range(50):
        graph.add_op(f"{at}", [f"{at - 1}"] * (at > 0), size=10, type="align")
    svg = ElementTree.fromstring(arena_svg(plan_arena(graph), names=Names(graph)))
    turned = [
        text.text for text in svg.iterfind("{*}text") if "rotate" in text.get("transform", "")
    ]
    assert turned == [f"align ({at})" for at in range(50)]
