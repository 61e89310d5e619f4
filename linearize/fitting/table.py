"""The means that `fit` tries, cheapest first. A new one needs only its row here."""

from linearize.fitting.control import limit_parallel_runs
from linearize.fitting.means import Means
from linearize.fitting.order import choose_order
from linearize.fitting.recompute import recompute

ORDER = Means("order", choose_order, time_share=0.2)
MEANS = (
    ORDER,
    Means("recomputation", recompute, adds_cost=True),
)
# It lowers no order's peak, so it runs once, on the best result, and only for parallel runs.
CONTROL = Means("control edges", limit_parallel_runs)
