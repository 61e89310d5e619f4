import enum
import math
import threading
import time

import pytest

from linearize import Events, LinearizeError
from linearize.engine.loop import Engine, observing


class Script:
    """A task whose (value, bound) after each step is written down; then it stays put."""

    finished = False
    default_work = 10

    def __init__(self, *moves):
        self.moves, self.work = list(moves), 0
        self.value, self.bound = 100, 10

    def step(self):
        self.work += 1
        if self.moves:
            self.value, self.bound = self.moves.pop(0)


def listen(engine):
    heard = []
    for event in Events:
        engine.add_handler(event, lambda _, event: heard.append(event.value), event)
    return heard


def test_events_come_in_order():
    engine = Engine(Script((90, 10), (90, 10), (80, 80)))
    heard = listen(engine)
    assert engine.run() == "optimal"
    assert heard == [
        "started",
        *("order_improved", "round_completed"),
        "round_completed",
        *("order_improved", "bound_improved", "round_completed"),
        "completed",
    ]


@pytest.mark.parametrize(
    ("filters", "rounds"),
    [
        ({"every": 4}, [4, 8]),
        ({"once": 3}, [3]),
        ({"once": True}, [1]),
        ({"when": lambda engine: engine.round > 8}, [9, 10]),
        ({"when": lambda engine: engine.round > 4, "every": 3, "once": True}, [6]),
    ],
)
def test_filters_pick_the_firings(filters, rounds):
    engine, seen = Engine(Script()), []
    engine.add_handler("round_completed", lambda e: seen.append(e.round), **filters)
    engine.run()
    assert seen == rounds


def test_a_decorated_handler_gets_its_arguments_and_can_be_removed():
    engine, seen = Engine(Script()), []

    @engine.on(Events.ROUND_COMPLETED, "a", every=5, key="b")
    def note(engine, first, key):
        seen.append((engine.round, first, key))

    engine.run()
    engine.remove_handler(Events.ROUND_COMPLETED, note)
    engine.run()
    assert seen == [(5, "a", "b"), (10, "a", "b")]
    with pytest.raises(LinearizeError, match="not attached"):
        engine.remove_handler(Events.ROUND_COMPLETED, note)


def test_a_handler_may_remove_a_later_one_and_leave_out_the_engine():
    engine, seen = Engine(Script()), []
    engine.add_handler("round_completed", lambda: later.remove(), once=3)
    later = engine.add_handler("round_completed", seen.append, "tick")
    engine.run()
    assert seen == ["tick", "tick"]


def test_users_fire_their_own_events():
    class Mine(enum.Enum):
        HALVED = 1

    engine, seen = Engine(Script((70, 10), (50, 10))), []
    engine.register_events(*Mine, "other")
    engine.add_handler(
        "order_improved", lambda e: e.fire(Mine.HALVED), when=lambda e: e.value <= 50
    )
    engine.add_handler(Mine.HALVED, lambda e: seen.append(e.round))
    engine.run()
    assert seen == [2]


@pytest.mark.parametrize(
    ("attach", "message"),
    [
        (lambda e: e.on("order_improve"), "did you mean 'order_improved'"),
        (lambda e: e.fire("zzz"), "register_events"),
        (lambda e: e.add_handler("started", 3), "must be a function"),
        (lambda e: e.add_handler("started", lambda a, b: 0), "does not take these arguments"),
        (lambda e: e.add_handler("started", print, every=0), "every must be"),
        (lambda e: e.add_handler("started", print, once=1.5), "once must be"),
        (lambda e: e.add_handler("started", print, when=1), "when must be"),
    ],
)
def test_a_bad_handler_is_refused_when_attached(attach, message):
    with pytest.raises(LinearizeError, match=message):
        attach(Engine(Script()))


@pytest.mark.parametrize(
    ("limits", "reason", "rounds"),
    [({"target": 60}, "target", 2), ({"gap": 0.25}, "gap", 3), ({}, "work", 10)],
)
def test_a_run_stops_at_the_first_limit_met(limits, reason, rounds):
    engine = Engine(Script((61, 10), (60, 47), (60, 48), (50, 48)), **limits)
    assert (engine.run(), engine.round) == (reason, rounds)


def test_patience_restarts_with_each_gain_and_outlasts_the_default_work(monkeypatch):
    task = Script(*[(100, 10)] * 6, (99, 10), *[(99, 10)] * 6, (99, 11))
    for module in ("loop", "deadline"):
        monkeypatch.setattr(f"linearize.engine.{module}.monotonic", lambda: task.work)
    engine = Engine(task, patience=8)
    assert (engine.run(), engine.round) == ("patience", 14 + 8)


def test_a_time_limit_replaces_the_default_work_and_counts_for_each_run(monkeypatch):
    task = Script()
    for module in ("loop", "deadline"):
        monkeypatch.setattr(f"linearize.engine.{module}.monotonic", lambda: task.work)
    engine = Engine(task)
    assert (engine.run(0), engine.round) == ("time", 0)
    assert (engine.run(25), engine.run(5), engine.round, engine.elapsed) == ("time", "time", 30, 30)


def test_an_interrupted_run_finishes_its_budget_and_a_completed_one_gets_another():
    engine = Engine(Script())
    heard = listen(engine)
    engine.add_handler("round_completed", Engine.interrupt, once=4)
    assert (engine.run(), engine.round, heard[-1]) == ("interrupted", 4, "interrupted")
    assert (engine.run(), engine.round) == ("work", 10)
    assert (engine.run(), engine.round) == ("work", 20)
    assert (engine.run(work=23), engine.round) == ("work", 23)


def test_a_terminated_search_stays_ended():
    engine = Engine(Script())
    heard = listen(engine)
    engine.add_handler("round_completed", Engine.terminate, once=4)
    assert (engine.run(), engine.run(), engine.round) == ("terminated", "terminated", 4)
    assert heard[-1] == "completed"


def test_another_thread_can_interrupt():
    task = Script()
    task.step = lambda: time.sleep(0.001)
    engine = Engine(task)
    engine.add_handler("started", lambda e: threading.Timer(0.01, e.interrupt).start())
    assert engine.run(math.inf) == "interrupted"


@pytest.mark.parametrize(
    ("error", "event"),
    [(ZeroDivisionError, "exception_raised"), (KeyboardInterrupt, "interrupted")],
)
def test_an_exception_is_announced_and_raised_and_the_engine_goes_on(error, event):
    engine = Engine(Script())
    heard = listen(engine)

    @engine.on("round_completed", once=2)
    def fail():
        raise error

    with pytest.raises(error):
        engine.run()
    assert heard[-1] == event and isinstance(engine.exception, error)
    assert (engine.run(), engine.round, engine.exception) == ("work", 10, None)


def test_a_failure_at_the_end_of_a_run_is_announced_too():
    engine = Engine(Script())
    heard = listen(engine)
    engine.add_handler("completed", lambda: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        engine.run()
    assert heard[-2:] == ["completed", "exception_raised"] and engine.reason == "exception"


def test_a_bound_above_the_value_is_an_error_and_no_proof():
    with pytest.raises(RuntimeError, match="bound 51 exceeds the peak 50"):
        Engine(Script((50, 51))).run()


def test_a_handler_cannot_start_its_own_engine():
    engine = Engine(Script())
    engine.add_handler("started", Engine.run)
    with pytest.raises(LinearizeError, match="already running"):
        engine.run()


def test_an_observer_sees_the_engines_inside_its_block_only():
    seen = []
    with observing(lambda engine, event: seen.append(event)):
        Engine(Script((10, 10))).run()
    Engine(Script()).run()
    assert seen == ["started", "order_improved", "round_completed", "completed"]
