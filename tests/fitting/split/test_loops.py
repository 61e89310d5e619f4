"""Plans for a runtime with loops, whose adapter tells what each plan really takes."""

from linearize import peak_memory
from linearize.engine.deadline import Deadline
from linearize.fitting.means import Goal
from linearize.fitting.split import Lowering
from linearize.fitting.split.loops import plan_loops
from tests.fitting.split.test_splitting import mlp


def plan(budget, peak_of=lambda loops, estimate: estimate, cost_of=lambda loops: 0):
    goal = Goal.of(mlp(), budget, 0, Deadline(), 0)
    return plan_loops(mlp(), goal, Lowering(), cost_of, peak_of)


def test_a_cut_is_one_loop_with_the_fewest_parts():
    """Two wide tensors of 131,072 bytes, in quarters, beside 8,192 of input and output."""
    (loop,) = plan(76_000)
    assert [op for op, _ in loop.labels] == list(mlp().ops)
    assert (loop.parts, loop.inner) == (4, ())


def test_a_plan_that_takes_more_than_its_estimate_gets_more_parts():
    peaks = {}
    loops = plan(76_000, lambda loops, estimate: peaks.setdefault(loops, 2 * estimate))
    assert 38_000 < peaks[loops] <= 76_000 and loops[0].parts > 4


def test_no_cut_is_made_that_saves_nothing_or_costs_too_much():
    assert plan(76_000, peak_of=lambda loops, estimate: peak_memory(mlp())) == ()
    assert plan(76_000, cost_of=lambda loops: 1) == ()


def test_a_missed_budget_gives_the_plan_with_the_lowest_peak():
    assert plan(1) == plan("min") != ()
