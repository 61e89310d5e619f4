"""Fixed offsets and an alignment for each buffer, against trying every address."""

import math
import random
from itertools import combinations, count

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from linearize import pack
from linearize.arena.constrained_packer import RULES, ConstrainedPacker
from linearize.arena.heuristics import first_fit_size
from tests.arena.brute import assert_valid, meet, tiling


def clash(one, at, other, other_at):
    return meet(one, other) and at < other_at + other[2] and other_at < at + one[2]


def smallest_by_address(rows, alignments, fixed):
    def fits(arena, offsets):
        if (n := len(offsets)) == len(rows):
            return True
        return any(
            fits(arena, [*offsets, at])
            for at in range(0, arena - rows[n][2] + 1, alignments[n])
            if fixed[n] in (None, at)
            and not any(clash(rows[n], at, *other) for other in zip(rows, offsets, strict=False))
        )

    return next(arena for arena in count() if fits(arena, []))


@st.composite
def problems(draw):
    """Rows, alignments and fixed offsets that do not contradict each other."""
    rows, alignments, fixed = [], [], []
    for _ in range(draw(st.integers(1, 5))):
        start = draw(st.integers(-1, 3))
        rows.append((start, start + draw(st.integers(0, 4)), draw(st.integers(0, 4))))
        alignments.append(draw(st.sampled_from([1, 2, 3, 4])))
        at = draw(st.none() | st.integers(0, 2).map(alignments[-1].__mul__))
        others = [other for other in zip(rows, fixed, strict=False) if other[1] is not None]
        fixed.append(None if at is None or any(clash(rows[-1], at, *o) for o in others) else at)
    return rows, alignments, fixed


def assert_kept(packing, rows, alignments, fixed):
    assert_valid(rows, packing.offsets, packing.size)
    for at, alignment, wanted in zip(packing.offsets, alignments, fixed, strict=True):
        assert at % alignment == 0 and wanted in (None, at)


@settings(max_examples=200, derandomize=True, deadline=None, database=None)
@given(problems())
def test_size_and_bound_equal_brute_force(problem):
    rows, alignments, fixed = problem
    packing = pack(rows, alignment=alignments, offsets=fixed)
    assert_kept(packing, *problem)
    assert packing.lower_bound == packing.size == smallest_by_address(*problem)
    assert packing.alignment == math.lcm(*alignments)


@pytest.mark.parametrize("rules", [s for n in range(3) for s in combinations(RULES, n)], ids=str)
def test_branch_and_bound_finds_the_optimum_with_each_rule_on_and_off(rules):
    gains = 0
    for seed in range(60):
        rng = random.Random(seed)
        rows = [
            (at := rng.randrange(3), at + rng.randint(1, 3), rng.randint(1, 4)) for _ in "abcde"
        ]
        alignments, fixed = [1, *rng.choices([1, 2, 3, 4], k=4)], [rng.randrange(5), *[-1] * 4]
        packer = ConstrainedPacker(*map(np.array, (rows, alignments, fixed)), None, 0)
        greedy = packer.value
        list(packer.branch(rules))
        assert packer.value == smallest_by_address(rows, alignments, [fixed[0], *[None] * 4]), seed
        gains += packer.value < greedy
    assert gains > 10


@pytest.mark.parametrize("seed", range(3))
def test_a_large_packing_is_completed_around_its_fixed_buffers(seed):
    rows = tiling(seed, 30, 4096)
    fixed = [at if n % 8 == 0 else None for n, at in enumerate(pack(rows, seed=seed).offsets)]
    packing = pack(rows, offsets=fixed, seed=seed)
    assert_kept(packing, rows, [1] * len(rows), fixed)
    assert packing.lower_bound == 4096 == packing.size


def test_first_fit_is_the_rule_of_tflite_micro():
    for seed in range(300):
        rng = random.Random(seed)
        starts = [rng.randrange(-1, 6) for _ in range(rng.randrange(12))]
        rows = [(at, at + rng.randint(1, 4), rng.randrange(5)) for at in starts]
        fixed = [rng.choice([-1, -1, rng.randrange(12)]) for _ in rows]
        placed = {n: at for n, at in enumerate(fixed) if at >= 0}
        for n in sorted(set(range(len(rows))) - set(placed), key=lambda n: (-rows[n][2], -n)):
            placed[n] = next(
                at
                for at in count()
                if not any(clash(rows[n], at, rows[m], placed[m]) for m in placed)
            )
        size = max((at + rows[n][2] for n, at in placed.items()), default=0)
        assert first_fit_size(np.array(rows, int).reshape(-1, 3), np.array(fixed, int)) == size
