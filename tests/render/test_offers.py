import linearize
from linearize.engine.events import Events
from linearize.engine.loop import observing
from linearize.render.report.offers import find_model_offers, find_offers


def training_step():
    return linearize.schedule(linearize.examples.training_step(60))


def test_rows_fall_in_memory_and_rise_in_cost_and_the_cheapest_that_fits_is_chosen():
    result = training_step()
    held = linearize.persistent_memory(result.graph)
    offers = find_offers(result, held + int(0.9 * result.peak), time_limit=600)
    totals, costs = [row.total for row in offers.rows], [row.extra_cost for row in offers.rows]
    assert totals == sorted({*totals}, reverse=True) and costs == sorted(costs)
    assert offers.floor <= totals[-1] and not offers.cut_short
    assert offers.fitting.extra_cost == min(
        row.extra_cost for row in offers.rows if row.total <= offers.capacity
    )
    assert linearize.fit(result.graph, offers.fitting.budget).peak == offers.fitting.total - held


def test_an_interrupt_from_outside_ends_all_tries_and_is_owned_up_to():
    result, events = training_step(), []

    def interrupt(engine, event):
        events.append(event)
        engine.interrupt()

    with observing(interrupt):
        offers = find_offers(result, time_limit=600)
    assert Events.INTERRUPTED in events and offers.cut_short
    assert sum(row.budget is not None for row in offers.rows) <= 1


def test_a_model_that_is_large_is_not_run_and_one_that_cannot_run_still_gets_its_order():
    def refuse(**budget):
        raise linearize.LinearizeError("no kernel")

    for size, remark in ((10**10, "runs this large model"), (1000, "no kernel")):
        graph = linearize.Graph()
        graph.add_op("only", size=size)
        offers = find_model_offers(linearize.schedule(graph), refuse)
        assert [row.total for row in offers.rows] == [size] and remark in offers.remark
