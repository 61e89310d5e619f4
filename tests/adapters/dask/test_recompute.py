"""Budgets that no order meets, and the tasks that may run again for them."""

from collections import Counter

import dask
import dask.array as da
import numpy as np
import pytest

from benchmarks.dask_meters import Chunks, traced_peak
from linearize import BudgetError, LinearizeError
from linearize.adapters.dask import compute, to_graph

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

ROWS, WIDTH = 24, 4000
CHUNK = 8 * WIDTH
BUDGET = 14 * CHUNK  # far less than all rows
SYNC, THREADS = {"scheduler": "sync"}, {"scheduler": "threads", "num_workers": 2}


class File:
    """An array that counts the reads and the writes of each row."""

    ndim, shape, dtype = 2, (ROWS, WIDTH), np.dtype(float)

    def __init__(self):
        self.data = np.random.default_rng(0).random(self.shape)
        self.reads, self.writes = Counter(), Counter()

    def __getitem__(self, index):
        self.reads.update(range(ROWS)[index[0]])
        return self.data[index].copy()

    def __setitem__(self, index, rows):
        self.writes.update(range(ROWS)[index[0]])
        self.data[index] = rows

    def rows(self):
        return da.from_array(self, chunks=(1, -1), name=False)


def anomaly(x):
    return abs(x - x.mean(axis=0)).max()


def loaded(load, **options):
    rows = [dask.delayed(load, **options)(i) for i in range(ROWS)]
    return da.concatenate([da.from_delayed(row, (1, WIDTH), float) for row in rows])


def counting():
    calls = Counter()

    def load(i):
        calls[i] += 1
        return np.full((1, WIDTH), float(i))

    return load, calls


@pytest.mark.parametrize("options", [SYNC, THREADS], ids=["sync", "threads"])
def test_an_anomaly_reads_its_chunks_again_and_writes_each_once(options):
    source, target = File(), File()
    x = source.rows()
    job = da.store(x - x.mean(axis=0), target, compute=False)
    with Chunks() as chunks:
        compute(job, budget=BUDGET, recompute=True, **options)
    assert chunks.peak <= 1.02 * BUDGET
    assert max(source.reads.values()) == 2
    assert target.writes == Counter(range(ROWS))
    np.testing.assert_array_equal(target.data, (x - x.mean(axis=0)).compute())


def test_nothing_runs_again_if_an_order_meets_the_budget():
    source = File()
    compute(anomaly(source.rows()), budget=2 * ROWS * CHUNK, recompute=True, **THREADS)
    assert source.reads == Counter(range(ROWS))


def test_the_traced_peak_falls_to_a_quarter():
    job = anomaly(da.random.default_rng(0).random((640, 5000), chunks=(10, -1)))
    expected, theirs = traced_peak(lambda: dask.compute(job, **THREADS))
    result, ours = traced_peak(lambda: compute(job, budget="3MB", recompute=True, **THREADS))
    assert result == expected and ours <= theirs / 4


@pytest.mark.parametrize(
    "random", [da.random, da.random.default_rng(), da.random.RandomState(3)], ids=type
)
def test_random_chunks_repeat_their_values(random):
    x = random.normal(size=(ROWS, WIDTH), chunks=(1, -1))
    assert compute(anomaly(x), budget=BUDGET, recompute=True) == dask.compute(anomaly(x))


def test_a_chunk_that_advances_its_generator_runs_once():
    x = da.random.default_rng(0).choice(10**6, (ROWS * WIDTH,), chunks=WIDTH)
    assert abs(compute((x - x.mean()).sum(), budget="min", recompute=True)[0]) < 1e-3


def test_an_impure_delayed_call_runs_once_even_if_it_is_named():
    load, calls = counting()
    with pytest.raises(BudgetError):
        compute(anomaly(loaded(load)), budget=BUDGET, recompute=True)
    assert not calls
    with pytest.warns(UserWarning, match="'load' run only once.*pure=True"):
        compute(anomaly(loaded(load)), budget="min", recompute=["load"])
    assert calls == Counter(range(ROWS))


def test_a_pure_delayed_call_runs_again():
    load, calls = counting()
    job = anomaly(loaded(load, pure=True))
    assert compute(job, budget=BUDGET, recompute=True) == ((ROWS - 1) / 2,)
    assert max(calls.values()) == 2


def test_a_function_in_doubt_runs_again_only_by_name():
    calls = []

    def scale(block):
        calls.append(1)
        return 2 * block

    job = anomaly(File().rows().map_blocks(scale, meta=np.empty((0, 0))))
    with pytest.raises(BudgetError, match=r"recompute=\['scale'\]"):
        compute(job, budget=BUDGET, recompute=True)
    result = compute(job, budget=BUDGET, recompute=["scale"])
    assert len(calls) > ROWS and result == dask.compute(job)


def test_only_the_named_kinds_run_again():
    cheap, dear = File(), File()
    x = da.from_array(cheap, chunks=(1, -1), name="cheap")
    y = da.from_array(dear, chunks=(1, -1), name="dear")
    compute(anomaly(da.concatenate([x, y])), budget="min", recompute="cheap", **SYNC)
    assert (max(cheap.reads.values()), max(dear.reads.values())) == (2, 1)
    with pytest.warns(UserWarning, match="'chaep', which is no task.*cheap"):
        compute(anomaly(x), recompute=["chaep"])


@pytest.mark.parametrize("slow", [0, 1])
def test_measured_times_choose_what_runs_again(slow):
    files = File(), File()
    arrays = [file.rows() for file in files]
    x = da.concatenate(arrays)
    job = abs(x - x.mean(axis=0))[:, :1]
    measured = to_graph(job, optimize_graph=True, measure=True)
    timed = type(measured)()
    for name, op in measured.ops.items():  # as if one file had been slow to read
        cost = 10**9 if name[0] == arrays[slow].name else op.cost
        timed.add_op(name, op.inputs, size=measured.tensors[name].size, cost=cost)
    for file in files:
        file.reads.clear()
    compute(job, budget=(ROWS + 18) * CHUNK, recompute=True, sizes=timed, **SYNC)
    assert files[slow].reads.total() == ROWS < files[1 - slow].reads.total()


def test_a_refusal_says_what_recomputation_would_do():
    job = anomaly(File().rows())
    with pytest.raises(BudgetError, match=r"recompute=True would meet it for \d+% more work"):
        compute(job, budget=BUDGET)
    with pytest.raises(BudgetError, match=r"recompute=True would reach [\d.]+ kB"):
        compute(job, budget=CHUNK)


def test_the_peak_of_a_missed_budget_can_be_met():
    job = anomaly(File().rows())
    with pytest.raises(BudgetError, match="with recomputation it reaches") as error:
        compute(job, budget=CHUNK, recompute=True)
    with Chunks() as chunks:
        assert compute(job, budget=error.value.peak, recompute=True) == dask.compute(job)
    assert error.value.peak < BUDGET < chunks.peak  # the second run is Dask's


def test_the_extra_cost_can_be_limited():
    with pytest.raises(BudgetError, match="or max_extra_cost"):
        compute(anomaly(File().rows()), budget=BUDGET, recompute=True, max_extra_cost="1%")


@pytest.mark.parametrize(
    "options", [{"recompute": 1}, {"recompute": [len]}, {"recompute": True, "order": []}]
)
def test_a_bad_choice_of_tasks_is_refused(options):
    with pytest.raises(LinearizeError, match="recompute"):
        compute(da.ones(2), **options)


@pytest.mark.parametrize("seed", range(12))
def test_random_jobs_give_the_same_bits_at_their_lowest_peak(seed):
    rng = np.random.default_rng(seed)
    steps = [
        lambda a, b: a - b.mean(axis=0),
        lambda a, b: a.T + b,
        lambda a, b: a @ b / 12,
        lambda a, b: a[::-1] * b.std(),
        lambda a, b: a.cumsum(axis=1) - b.max(),
        lambda a, b: a.rechunk((12, 2)) + b.rechunk((12, 2)),
    ]
    arrays = [da.random.default_rng(seed).random((12, 12), chunks=4)]
    for step in rng.choice(steps, 3):
        arrays.append(step(arrays[-1], arrays[rng.integers(len(arrays))]))
    job = arrays[-1].sum(axis=0), arrays[1][0]
    result = compute(*job, budget="min", recompute=True, optimize_graph=seed % 2, **THREADS)
    np.testing.assert_equal(result, dask.compute(*job, optimize_graph=seed % 2))


def test_a_job_that_overwrites_its_input_does_not_read_it_again():
    file = File()
    x = file.rows()
    job = x[::-1] - x.mean(axis=0)
    expected = job.compute()
    compute(da.store(job, file, compute=False), budget="min", recompute=True)
    np.testing.assert_array_equal(file.data, expected)
