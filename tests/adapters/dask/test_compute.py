import threading
import weakref
from concurrent.futures import BrokenExecutor, ThreadPoolExecutor
from contextvars import ContextVar
from operator import add

import dask
import dask.array as da
import numpy as np
import pytest
from dask.callbacks import Callback
from dask.diagnostics import CacheProfiler, Profiler, ProgressBar
from dask.sizeof import sizeof
from dask.task_spec import Task, TaskRef

import linearize
from benchmarks.dask_jobs import JOBS, factor
from benchmarks.dask_meters import Chunks, traced_peak
from linearize import BudgetError, LinearizeError, OrderError
from linearize.adapters.dask import compute, get, to_graph

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

THREADS = {"scheduler": "threads", "num_workers": 4}


def measured(run, *collections, **options):
    with Chunks() as chunks:
        return run(*collections, **options), chunks.peak


def fans(width=8, size=1000):
    """Each of some blocks is scaled in several ways and summed. No size is known beforehand."""
    blocks = [dask.delayed(np.full)(size, float(i)) for i in range(width)]
    sums = [dask.delayed(sum)([block * k for k in range(3)]) for block in blocks]
    return dask.delayed(max)([total.max() for total in sums])


@pytest.mark.parametrize("name", ["lu_solve", "rechunk", "svd", "delayed_products", "bag_distinct"])
def test_results_are_equal_and_the_peak_is_never_above_dasks(name):
    job = JOBS[name](16)
    expected, theirs = measured(dask.compute, job, scheduler="sync")
    result, ours = measured(compute, job, scheduler="sync")
    np.testing.assert_equal(result, expected)
    assert ours <= theirs


def test_a_dataframe_shuffle_is_equal_and_no_larger():
    dd = pytest.importorskip("dask.dataframe")
    table = dd.from_dict({"id": np.arange(6000) % 97}, npartitions=6)
    job = table.shuffle("id", shuffle_method="tasks")
    (expected,), theirs = measured(dask.compute, job, scheduler="sync")
    (result,), ours = measured(compute, job, scheduler="sync")
    assert result.equals(expected) and ours <= theirs


def test_a_dataframe_made_of_delayed_parts_is_computed():
    pd, dd = pytest.importorskip("pandas"), pytest.importorskip("dask.dataframe")
    frame = dd.from_delayed([dask.delayed(pd.DataFrame)({"a": [i, i + 1]}) for i in range(3)])
    pd.testing.assert_frame_equal(compute(frame)[0], frame.compute())


def test_cholesky_takes_at_most_half():
    job = JOBS["cholesky_sum"](16)
    expected, theirs = measured(dask.compute, job, scheduler="sync")
    result, ours = measured(compute, job, scheduler="sync")
    assert result == expected
    assert ours <= theirs / 2


def test_cholesky_also_gains_as_dasks_profiler_counts_with_views_in_full():
    def profiled(run):
        with CacheProfiler(metric=sizeof) as profiler:
            run(factor(16, 8).sum(), scheduler="sync")
        events = [(entry.cache_time, entry.metric) for entry in profiler.results]
        events += [(entry.free_time, -entry.metric) for entry in profiler.results]
        return np.cumsum([size for _, size in sorted(events)]).max()

    assert profiled(compute) <= 0.7 * profiled(dask.compute)


def test_an_order_is_found_for_sizes_that_only_the_run_reveals():
    job = factor(16, 10).sum()
    dsk, keys = dict(job.__dask_graph__()), job.__dask_keys__()
    expected, theirs = measured(dask.get, dsk, keys)
    result, ours = measured(get, dsk, keys, scheduler="sync")
    assert result == expected
    assert ours <= 0.7 * theirs


@pytest.mark.parametrize("slack", [1, 1.3])
def test_threads_stay_within_the_budget(slack):
    job = factor(32, 8).sum()
    budget = int(slack * linearize.schedule(job).peak)
    result, peak = measured(compute, job, budget=budget, **THREADS)
    assert result == dask.compute(job)
    assert peak <= 1.01 * budget


@pytest.mark.parametrize("options", [{"scheduler": "sync"}, THREADS], ids=["sync", "threads"])
def test_the_promised_peak_is_what_numpy_allocates_over_three_runs(options):
    x = da.random.default_rng(0).random((1200, 1200), chunks=400)
    job = ((x + x.T) * x.mean(axis=0)).sum()
    promised = linearize.schedule(to_graph(job, optimize_graph=True)).peak
    for _ in range(3):
        _, peak = traced_peak(lambda: compute(job, budget=promised, **options))
        assert 0.85 * promised <= peak <= promised + 500_000  # the task graph and the plan


def test_the_lowest_budget_is_never_refused_and_threads_keep_to_it():
    job = factor(32, 5).sum()
    best = linearize.schedule(job)
    result, peak = measured(compute, job, budget="min", order=best.order, **THREADS)
    assert result == dask.compute(job) and peak <= 1.01 * best.peak
    assert compute(fans(2), budget="min", **THREADS) == (3,)


def test_a_budget_holds_where_no_size_is_known_beforehand():
    result, peak = measured(compute, fans(), budget=45_000, **THREADS)
    assert result == (21,)
    assert peak <= 45_000


def meeting(parties, size):
    """Chunks that are only made if so many tasks run at once."""
    barrier = threading.Barrier(parties, timeout=20)

    def make():
        barrier.wait()
        return np.ones(size)

    chunks = [da.from_delayed(dask.delayed(make)(), (size,), float) for _ in range(2 * parties)]
    return da.concatenate(chunks).sum()


@pytest.mark.parametrize("budget", [None, "1MB"])
def test_all_threads_work_at_once_if_the_budget_allows(budget):
    assert compute(meeting(4, 1000), budget=budget, **THREADS) == (8000,)


def test_tasks_of_unknown_size_work_at_once_without_a_budget():
    barrier = threading.Barrier(4, timeout=20)
    tasks = [dask.delayed(lambda: barrier.wait())() for _ in range(4)]
    assert sorted(compute(*tasks, **THREADS)) == [0, 1, 2, 3]


def test_a_budget_that_no_order_meets_is_refused_before_any_task_runs():
    x = da.random.random((40, 40), chunks=10)
    with Chunks() as run, pytest.raises(BudgetError, match=r"1\.00 kB.*at least") as error:
        compute((x - x.mean()).max(), budget="1kB")
    assert error.value.impossible and not run.order


def test_a_budget_that_turns_out_too_small_is_warned_of_and_the_result_is_kept():
    with pytest.warns(UserWarning, match="above the budget of 100 B"):
        assert compute(fans(2), budget=100) == (3,)


def test_a_share_is_one_of_dasks_own_peak():
    # The plan counts a chunk inside a fused task, and the meter does not: keep that under 1.4%.
    job = factor(16, 11).sum()
    _, theirs = measured(dask.compute, job, scheduler="sync")
    assert measured(compute, job, budget="70%", **THREADS)[1] <= 0.71 * theirs
    with pytest.raises(LinearizeError, match="unknown"):
        compute(fans(), budget="70%")


@pytest.mark.parametrize("budget", ["lots", -1, 0.5, True])
def test_a_bad_budget_is_refused(budget):
    with pytest.raises(LinearizeError, match="budget"):
        compute(da.ones(2), budget=budget)


def test_an_order_is_followed_exactly():
    job = factor(4, 4)
    order = linearize.get_execution_order(job, method="levels")
    with Chunks() as run:
        np.testing.assert_equal(compute(job, order=order, scheduler="sync"), dask.compute(job))
    assert run.order[: len(order)] == order


@pytest.mark.parametrize(
    ("order", "message"),
    [("ba", "runs 'b' before 'a'"), ("b", "lacks the task 'a'"), ("abc", "names 'c'")],
)
def test_a_bad_order_is_refused(order, message):
    with pytest.raises(OrderError, match=message):
        get({"a": (abs, 1), "b": (abs, "a")}, "b", order=list(order))


def test_a_measured_graph_serves_as_sizes():
    job = fans()
    with pytest.raises(BudgetError):
        compute(job, budget=20_000, sizes=to_graph(job, measure=True))


def test_nested_and_plain_arguments_come_back_as_from_dask():
    x = da.arange(4, chunks=2)
    arguments = ({"sum": x.sum(), "plain": [1, dask.delayed(add)(1, 2)]}, "text", x, x)
    np.testing.assert_equal(compute(*arguments), dask.compute(*arguments))
    assert compute() == () and compute(1, 2) == (1, 2)
    assert compute([x], traverse=False)[0][0] is x


@pytest.mark.parametrize(
    "job",
    [da.ones(0), da.from_array(np.ones(3)), dask.delayed(1), da.ones(4, chunks=2).persist()],
    ids=["empty", "literal", "value", "persisted"],
)
def test_a_job_with_next_to_nothing_to_do_is_computed(job):
    np.testing.assert_equal(compute(job, budget="1kB"), dask.compute(job))


def test_a_result_that_holds_itself_is_returned():
    def loop():
        items = []
        items.append(items)
        return items

    (items,) = compute(dask.delayed(loop)())
    assert items[0] is items


def test_an_executor_a_pool_processes_and_any_function_can_schedule():
    job = factor(4, 3).sum()
    expected = dask.compute(job)
    with ThreadPoolExecutor(2) as pool:
        assert compute(job, scheduler=pool) == compute(job, pool=pool) == expected
        assert compute(job, scheduler="processes", pool=pool) == expected
    assert compute(job, scheduler=lambda dsk, keys: dask.get(dict(dsk), keys)) == expected


def test_get_is_a_dask_scheduler():
    job = factor(16, 8).sum()
    expected, theirs = measured(job.compute, scheduler="sync")
    with dask.config.set(scheduler=get, num_workers=1):
        result, ours = measured(job.compute)
        assert compute(job) == (expected,)
    assert result == expected == job.persist(scheduler=get, budget="1MB").compute()
    assert ours < 0.7 * theirs
    assert get({}, []) == ()


def test_a_tasks_error_is_raised_and_leaves_no_trace():
    with pytest.raises(ZeroDivisionError):
        compute(dask.delayed(divmod)(1, 0), fans(), **THREADS)
    assert not Callback.active


def test_a_task_may_itself_compute():
    inner = dask.delayed(lambda: compute(fans(2), scheduler="sync")[0])
    assert compute(inner(), inner(), **THREADS) == (3, 3)


def test_other_callbacks_see_every_task_accounted_for(capsys):
    totals = set()

    def count(key, dsk, state):
        totals.add(sum(len(state[part]) for part in ("ready", "waiting", "running", "finished")))

    with ProgressBar(), Callback(pretask=count):
        compute(fans(), budget=45_000, **THREADS)
    assert len(totals) == 1
    assert "100% Completed" in capsys.readouterr().out


def test_a_callback_may_replace_tasks_by_their_values():
    with Callback(start=lambda dsk: dsk.update(b=10)):
        assert get({"a": (abs, 1), "b": (abs, "a"), "c": (add, "b", "b")}, "c") == 20


def test_callbacks_hear_of_a_failure_and_of_each_worker():
    failures = []
    with Callback(finish=lambda dsk, state, failed: failures.append(failed)):
        with Profiler() as profiler:
            compute(meeting(4, 10), **THREADS)
        with pytest.raises(ZeroDivisionError):
            compute(dask.delayed(divmod)(1, 0))
    assert failures == [False, True]
    assert len({task.worker_id for task in profiler.results}) == 4


def test_tasks_see_the_callers_context_and_no_thread_is_left():
    variable = ContextVar("variable")
    variable.set(7)
    before = set(threading.enumerate())
    assert compute(*(dask.delayed(lambda: variable.get())() for _ in "ab"), **THREADS) == (7, 7)
    for thread in set(threading.enumerate()) - before:
        thread.join(timeout=20)
        assert not thread.is_alive()


@pytest.mark.parametrize("options", [{"scheduler": "sync"}, THREADS], ids=["sync", "threads"])
def test_a_result_is_freed_before_the_next_task_starts(options):
    made = []

    def step(_):
        alive = sum(ref() is not None for ref in made)
        made.append(weakref.ref(block := np.full(10, alive)))
        return block

    graph = {0: (step, None)}
    for i in range(1, 40, 2):
        graph |= {i: (np.max, i - 1), i + 1: (step, i)}
    assert not any(get(graph, list(range(1, 40, 2)), **options))


def test_a_missing_key_fails_as_in_dask():
    with pytest.raises(ValueError, match="'gone'"):
        get({"a": Task("a", abs, TaskRef("gone"))}, "a")
    with pytest.raises(KeyError, match="b"):
        get({"a": 1}, "b")


def test_a_cache_of_the_callers_holds_the_results():
    cache = {}
    assert get({"a": (abs, -1), "b": (add, "a", "a")}, "b", cache=cache) == 2
    assert cache == {"b": 2}


def test_a_result_that_cannot_be_measured_is_returned():
    class Shy:
        def __sizeof__(self):
            raise NotImplementedError

    assert isinstance(compute(dask.delayed(Shy)())[0], Shy)


def test_a_pool_that_cannot_run_tasks_is_an_error():
    with ThreadPoolExecutor(2, initializer=abs) as pool, pytest.raises(BrokenExecutor):
        compute(fans(), pool=pool)
    with pytest.raises(LinearizeError, match="num_workers"):
        compute(fans(), num_workers=-1)
