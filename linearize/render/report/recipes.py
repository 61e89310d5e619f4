"""How to make the user's own runtime follow a result, in HTML."""

from linearize.graph import Graph
from linearize.graph.memory import persistent_memory
from linearize.render.report.commands import GraphFile, command_html, python_call
from linearize.render.report.offers import Offer, Offers


def recipes(graph: Graph, offers: Offers, file: GraphFile | None) -> str:
    """A model file names its runtime. Any other graph gets a line for each that it may be from."""
    offer = offers.fitting if offers.fitting and offers.fitting.means else _order_alone(offers)
    if graph.arenas:
        offer = offers.rows[-1] if offer.budget is None and not offers.fitting else offer
        rows = {"TFLite Micro": _micro(offer, file)}
    elif file and file.is_model and file.suffix == ".onnx":
        rows = {"ONNX Runtime": _onnx_runtime(offers, file)}
    elif file and file.is_model:
        run = command_html(file.optimize())
        rows = {"TensorFlow": f"Run {run}; its control edges force the order."}
    else:
        rows = _frameworks(graph, offer, file)
    return "".join(f"<dt>{name}</dt><dd>{text}</dd>" for name, text in rows.items())


def _order_alone(offers: Offers) -> Offer:
    return [row for row in offers.rows if row.budget is None][-1]


def _micro(offer: Offer, file: GraphFile | None) -> str:
    first = f"Run {command_html(file.command(offer))}" if file else "Write the model of a row above"
    return (
        f"{first}, load the new model in place of the old, and declare an arena of "
        f"{offer.total:,} B. An output that ends in <code>.h</code> is a header with both."
    )


def _onnx_runtime(offers: Offers, file: GraphFile) -> str:
    cut = [row for row in (offers.rows[-1], offers.fitting) if row and row.budget is not None]
    command = file.command(cut[-1]) if cut else file.optimize("min")
    session = command_html(f"linearize.adapters.onnx.session({file.optimized!r})")
    return (
        f"Run {command_html(command)}, and open the new model as you did the old. To add no node, "
        f"run {command_html(file.optimize())} and open the result with {session}; "
        "a default session ignores the order."
    )


def _frameworks(graph: Graph, offer: Offer, file: GraphFile | None) -> dict[str, str]:
    """A framework is given the bytes, and plans for itself."""
    if file:
        own = f"{command_html(file.command(offer))} lists the ops in the order to run them in."
    else:
        own = f"Run the ops of {command_html(f'{python_call(offer)}.order')}."
    if graph.unit != "bytes":
        return {"Your own executor": own}
    peak = offer.total - persistent_memory(graph)
    budget = f", budget={peak:_}" * (offer.budget is not None)
    limit = f"linearize.adapters.torch.limit_memory(model, {peak:_})"
    step = f"step = linearize.adapters.torch.train_step(model, optimizer, loss_fn, batch{budget})"
    again = ", recompute=True" * ("recomputation" in offer.means)
    job = f"linearize.adapters.dask.compute(job{budget}{again})"
    return {
        "PyTorch": f"{command_html(step)}; <code>step(*batch)</code> then replaces the forward "
        f"pass, the backward pass and the update. {command_html(limit)} keeps your own loop, "
        "but must hold all gradients within that peak.",
        "Dask": f"{command_html(job)} in place of <code>dask.compute</code>.",
        "TFLite, ONNX, TensorFlow": "Report on the model file, for the command that rewrites it.",
        "Your own executor": own,
    }
