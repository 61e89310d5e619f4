"""The means that `fit` tries, cheapest first. A new one needs only its row here."""

from linearize.fitting.control import limit_parallel_runs
from linearize.fitting.means import Means
from linearize.fitting.order import choose_order
from linearize.fitting.overwrite import can_overwrite, overwrite_inputs
from linearize.fitting.recompute import recompute
from linearize.fitting.split import can_be_cut, split_ops, split_recomputed

ORDER = Means("order", choose_order, time_share=0.2)
# Copies are not added to a graph that is cut, whose parts would each have to be searched.
_SPLITTING = Means("splitting", split_ops, 0.5, adds_cost=True, applies=can_be_cut, is_final=True)
MEANS = (
    ORDER,
    Means("overwriting", overwrite_inputs, time_share=0.3, applies=can_overwrite),
    _SPLITTING,
    _SPLITTING._replace(run=split_recomputed, includes=("recomputation",), goes_lowest=True),
    Means("recomputation", recompute, adds_cost=True),
)
# It lowers no order's peak, so it runs once, on the best result, and only for parallel runs.
CONTROL = Means("control edges", limit_parallel_runs)
