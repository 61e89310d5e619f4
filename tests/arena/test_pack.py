import random

import numpy as np
import pytest

from linearize import LinearizeError, pack
from linearize.arena.packer import Packer
from linearize.engine.loop import observing
from tests.arena.brute import (
    KNOT,
    assert_valid,
    full_rows,
    greedy_by_size,
    random_rows,
    smallest_arena,
    tiling,
)
from tests.oracles import SHARED, needs_shared

ALLOCATIONS = SHARED / "public" / "allocations"


def shared_rows(name):
    return np.loadtxt(ALLOCATIONS / name, np.int64, delimiter=",", skiprows=1)[:, 1:]


def crowded_rows():
    """These take far more than the default work to pack to their peak, if they can be."""
    rng = random.Random(0)
    starts = [rng.randrange(375) for _ in range(1500)]
    return [(start, start + rng.randint(1, 150), rng.randint(1, 1000)) for start in starts]


@pytest.mark.parametrize("alignment", [1, 2, 3, 8, 64])
def test_size_and_bound_equal_brute_force(alignment):
    cases = [random_rows(seed) for seed in range(150)]
    cases += [full_rows(seed, 5, 5 + seed) for seed in range(20)]
    for rows in cases:
        best = smallest_arena(rows, alignment)
        packing = pack(rows, alignment=alignment)
        assert_valid(rows, packing.offsets, packing.size, alignment)
        assert (packing.size, packing.lower_bound, packing.optimal) == (best, best, True), rows
        assert pack(rows, alignment=alignment, capacity=best).fits is True
        if best:
            assert pack(rows, alignment=alignment, capacity=best - 1).fits is False


def test_an_arena_above_the_peak_is_proved_smallest():
    packing = pack(KNOT)
    assert (packing.peak, packing.size, packing.lower_bound) == (8, smallest_arena(KNOT), 9)


def test_proved_not_to_fit_differs_from_not_found():
    assert pack(KNOT, capacity=8, time_limit=0).fits is None
    assert pack(KNOT, capacity=8).fits is False
    assert pack(KNOT, capacity=7, time_limit=0).fits is False


def test_the_proof_finds_a_knot_in_a_long_program():
    linked = [(time, time + 2, 1 + time % 3) for time in range(5, 3000)]
    packing = pack([(start + 3002, end + 3002, size) for start, end, size in KNOT] + linked)
    assert (packing.peak, packing.size, packing.optimal) == (8, 9, True)


@pytest.mark.parametrize("seed", range(8))
def test_a_tiling_is_put_together_again(seed):
    rows = tiling(seed, 60, 4096)
    assert greedy_by_size(rows) > 4096
    packing = pack(rows, seed=seed)
    assert_valid(rows, packing.offsets, 4096)


def test_the_search_stops_once_the_capacity_is_met():
    rows = tiling(0, 60, 4096)
    built = pack(rows, time_limit=0).size
    packing = pack(rows, capacity=built + 100)
    assert packing.fits
    assert not packing.optimal


def test_a_hopeless_capacity_does_not_use_up_the_time_limit():
    reasons = []
    with observing(lambda engine, event: reasons.append(engine.reason)):
        packing = pack(crowded_rows(), capacity=1, time_limit=3600)
    assert packing.fits is False
    assert reasons[-1] in ("finished", "optimal")


def test_an_interrupted_search_returns_its_best_packing():
    rows = tiling(0, 150, 4096)
    with observing(lambda engine, event: engine.round >= 3 and engine.interrupt()):
        packing = pack(rows, time_limit=3600)
    assert_valid(rows, packing.offsets, packing.size)
    assert packing.lower_bound < packing.size <= greedy_by_size(rows)


def test_one_seed_gives_one_packing():
    rows = tiling(1, 80, 4096)
    assert pack(rows, seed=5).offsets == pack(np.array(rows), seed=5).offsets


def test_buffers_that_take_no_time_or_space_cost_nothing():
    assert pack([]).size == 0
    assert pack([(0, 2, 5), (1, 1, 3), (0, 2, 0)]).offsets == [0, 0, 0]


def test_huge_sizes_and_times_stay_exact():
    rows = [(start << 59, end << 59, (size << 55) + 1) for start, end, size in KNOT]
    packing = pack(rows)
    assert_valid(rows, packing.offsets, packing.size)
    assert packing.lower_bound <= packing.size == smallest_arena(rows)


def test_a_wrong_packing_is_never_returned(monkeypatch):
    monkeypatch.setattr(Packer, "offsets", np.zeros(2, np.int64))
    with pytest.raises(RuntimeError, match="buffers 0 and 1 overlap"):
        pack([(0, 2, 4), (1, 3, 4)])


@pytest.mark.parametrize(
    ("rows", "options", "message"),
    [
        ([(0, 1, 1), (5, 2, 1)], {}, r"buffer 1: end \(2\) is below start \(5\)"),
        ([(0, 1, -4)], {}, "buffer 0: the size -4 is negative"),
        ([(0, 1.5, 4)], {}, "end is 1.5, not a whole number"),
        ([(0, 1, 1), (0, 1)], {}, r"buffer 1 is \(0, 1\), not \(start, end, size\)"),
        ([(0, 1, 2**61)] * 2, {}, "overflow"),
        ("buffers.csv", {}, "not a str"),
        ([], {"alignment": 0}, "alignment must be a whole number from 1"),
        ([(0, 1, 1)], {"alignment": [0]}, r"alignment\[0\] must be a whole number from 1"),
        ([(0, 1, 1)], {"alignment": [1, 2]}, "alignment has 2 entries for 1 buffers"),
        ([(0, 1, 1)], {"offsets": [-1]}, r"offsets\[0\] must be a whole number from 0"),
        ([(0, 1, 1)], {"offsets": {0: 4}}, "offsets must list a number for each buffer"),
        ([(0, 1, 1)], {"offsets": [2**70]}, "overflow"),
        ([(0, 1, 1)], {"offsets": [2], "alignment": 4}, "kept: buffer 0 is not aligned"),
        ([(0, 2, 4)] * 3, {"offsets": [0, None, 3]}, "kept: buffers 0 and 2 overlap"),
        ([], {"offsets": np.array(4)}, "offsets must list a number"),
        ([], {"capacity": -1}, "capacity must be a number from 0"),
        ([], {"time_limit": float("nan")}, "time_limit must be"),
    ],
)
def test_bad_input_is_named(rows, options, message):
    with pytest.raises(LinearizeError, match=message):
        pack(rows, **options)


@needs_shared
@pytest.mark.parametrize("letter", "ABCDEFGHIJK")
def test_the_challenging_set_fits_forwards_and_backwards(letter):
    rows = shared_rows(f"{letter}.1048576.csv")
    backwards = np.column_stack([-rows[:, 1], -rows[:, 0], rows[:, 2]])
    for seed, each in enumerate((rows, backwards)):
        packing = pack(each, capacity=1 << 20, seed=seed)
        assert packing.size <= 1 << 20
        assert_valid(each.tolist(), packing.offsets, packing.size)


@needs_shared
@pytest.mark.parametrize(
    ("name", "ceiling"),
    [
        ("iopddl_G_1.csv", 1),
        ("iopddl_S_1.csv", 1.0139),
        ("somas_tensors_pangu_2.6B.csv", 1.0076),
        ("somas_tensors_resnet50.csv", 1.0035),
    ],
)
def test_large_programs_waste_little(name, ceiling):
    rows = shared_rows(name)
    capacity = ceiling * pack(rows, time_limit=0).peak
    assert pack(rows, capacity=capacity).size <= capacity
