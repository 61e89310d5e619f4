import json
import statistics
import threading

from linearize import Search
from linearize.search.history import History, Point
from tests.search.hard import hard_graph, run_rounds


def falling(history, rounds, worker=0):
    for at in rounds:
        history.add(Point(at / 10, at, worker, at, 10**6 - at, 0))


def test_a_long_history_keeps_its_first_point_its_latest_and_an_even_sample():
    history = History(100)
    for at in range(5000):
        falling(history, [at])
        assert len(history) <= 100 and history.points(0)[-1].round == at
    rounds = [point.round for point in history.points()]
    assert len(rounds) == 100 and rounds[0] == 0 and rounds == sorted(set(rounds))
    assert 2000 < statistics.mean(rounds) < 3000


def test_idle_rounds_crowd_out_no_gain():
    history = History(4)
    for at in range(1000):
        history.add(Point(at, at, 0, at, 9 if at < 7 else 8, 1 if at < 500 else 2))
    assert [point.round for point in history.points()] == [0, 7, 500, 999]


def test_workers_do_not_share_their_room():
    history = History(2)
    falling(history, range(50), worker=1)
    falling(history, range(3), worker=0)
    assert history.workers == [0, 1]
    assert [(p.worker, p.round) for p in history.points()] == [(0, 0), (1, 0), (0, 2), (1, 49)]


def test_a_loaded_history_goes_on_as_the_original_does():
    original, copy = History(10), History()
    falling(original, range(100))
    copy.load_state_dict(json.loads(json.dumps(original.state_dict())))
    for history in (original, copy):
        falling(history, range(100, 200))
    assert copy.points() == original.points()


def test_going_back_to_an_earlier_round_drops_the_later_points():
    search = Search(hard_graph())
    history = search.history
    run_rounds(search, 3)
    state, points = search.state_dict(), history.points()
    run_rounds(search, 5)
    assert history.points()[-1].round == 8
    search.load_state_dict(state)
    assert history.points() == points and points[-1].round == search.round == 3


def test_another_thread_reads_while_the_search_runs():
    search = Search(hard_graph(), workers=2)
    runner = threading.Thread(target=run_rounds, args=(search, 6))
    runner.start()
    latest = set()
    while runner.is_alive():
        for worker in (0, 1):
            peaks = [point.peak for point in search.history.points(worker)]
            assert peaks == sorted(peaks, reverse=True)
        assert search.best.peak <= search.given_peak
        latest.add(search.history.points()[-1].round)
        runner.join(0.002)
    assert len(latest) > 1
    assert min(point.peak for point in search.history.points()) == search.peak
