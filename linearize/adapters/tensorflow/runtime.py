"""Grappler, and real runs of a GraphDef that report their memory.

A traced run records each allocation and release with its time, and their running sum is the memory
in use. Random ops get a seed from their name, so that two graphs can be compared.
"""

import zlib
from collections.abc import Iterable
from copy import deepcopy
from functools import partial
from itertools import accumulate, cycle
from typing import Any

import numpy as np

from linearize.adapters._dimensions import Dims, bind
from linearize.adapters._optimized import VerificationError, Verified, is_close
from linearize.adapters.tensorflow._compat import error_text, run_grappler
from linearize.adapters.tensorflow.dataflow import (
    FEEDS,
    RANDOM,
    Dataflow,
    Operation,
    has_effect,
    is_write,
    tf,
)
from linearize.adapters.tensorflow.reading import Feeds, imported, open_dimensions
from linearize.errors import LinearizeError

_NOISE = 1.02  # the old graph's peak depends on the timing of threads
_RUNS = 3  # for the same reason, a measured peak is the highest of several


def fuse(graph_def: Any, flow: Dataflow, results: Iterable[Operation]) -> Any:
    """Return the graph that a default session on the CPU makes, keeping all ends and `results`."""
    meta = tf.compat.v1.MetaGraphDef(graph_def=graph_def)
    for node in meta.graph_def.node:
        node.device = node.device or "/device:CPU:0"  # only ops with a device are fused
    feeds = [op for op in flow.ops if op.type in FEEDS]
    kept = (*flow.ends(), *flow.initializers(), *results, *feeds)
    meta.collection_def["train_op"].node_list.value.extend(op.name for op in kept)
    for op in feeds:  # or else a default value would be folded in as a constant
        info = meta.signature_def["feeds"].inputs[op.name]
        info.name, info.dtype = op.outputs[0].name, op.outputs[0].dtype.as_datatype_enum
        info.tensor_shape.CopyFrom(op.outputs[0].shape.as_proto())
    try:
        return run_grappler(tf.compat.v1.ConfigProto(), meta)
    except (ValueError, tf.errors.OpError) as error:
        raise LinearizeError(f"Grappler failed ({error!s:.300}); pass --portable") from None


def sample_inputs(flow: Dataflow, dims: Dims, inputs: Feeds) -> dict[str, Any]:
    """Make up what `inputs` does not give, by the names of the placeholders."""
    random, feeds, shapes = (
        np.random.default_rng(0),
        dict(inputs),
        bind(open_dimensions(flow), dims),
    )
    for op in flow.ops:
        if op.type == "Placeholder" and op.name not in feeds:
            dtype, shape = op.outputs[0].dtype, shapes.get(op.name, ())
            if dtype.is_floating:
                feeds[op.name] = random.uniform(0.5, 1, shape)
            elif dtype.is_numpy_compatible:
                feeds[op.name] = np.full(shape, "" if dtype == tf.string else 1)
    return feeds


def compare(
    flow: Dataflow, old: Any, new: Any, outputs: list[str], steps: list[str], feeds: Feeds
) -> tuple[Verified, int]:
    """Run both graphs; raise unless they agree within rounding and the peak is no higher.

    `steps` are ops that may update variables. The outputs are compared before and after them.
    Also return the peak of the new graph's first run, in which kernels set up what they keep.
    """
    graph = flow.graph
    outside = flow.following(filter(_reaches_outside, flow.ops))
    unsafe = outside | flow.following(filter(is_write, flow.ops))
    fetches = [
        tensor.name
        for tensor in map(graph.get_tensor_by_name, outputs)
        if tensor.op not in unsafe and tensor.dtype.is_numpy_compatible
    ]
    if not fetches:
        raise LinearizeError(
            "the graph has no output without side effects; name one with --target, or leave out "
            "--verify"
        )
    updates = [name for name in steps if graph.get_operation_by_name(name) in unsafe - outside]
    run = partial(_run, [op.name for op in flow.initializers()], fetches, updates, feeds)
    try:
        expected, before, first = run(old)
    except (ValueError, tf.errors.OpError) as error:
        raise LinearizeError(
            f"TensorFlow cannot run the graph ({error_text(error)}); if it needs real inputs, pass "
            "them with --inputs FILE.npz"
        ) from None
    try:
        found, after, first = (expected, before, first) if new is old else run(new)
    except (ValueError, tf.errors.OpError) as error:
        raise VerificationError(
            f"TensorFlow cannot run the new graph ({error_text(error)})"
        ) from None
    pairs = list(zip(expected, found, strict=True))
    for name, pair in zip(cycle(fetches), pairs):
        if not is_close(*pair):
            raise VerificationError(f"the new graph gives another {name!r} in TensorFlow")
    if after > before * _NOISE:
        raise VerificationError(
            f"the new graph's peak is higher in TensorFlow, {after:,} bytes against "
            f"{before:,}; keep the old graph"
        )
    return Verified("TensorFlow", before, after, all(np.array_equal(*p) for p in pairs)), first


def _reaches_outside(op: Operation) -> bool:
    """An op with an effect and no output saves or prints. An empty queue would block."""
    silent = has_effect(op) and not op.outputs and op.type != "Assert" and not is_write(op)
    return silent or "Dequeue" in op.type or op.type.startswith("Restore")


def _run(
    setup: list[str], fetches: list[str], updates: list[str], feeds: Feeds, graph_def: Any
) -> tuple[list[Any], int, int]:
    """Return the outputs, before and after any updates, the peak, and that of the first run."""
    seeded = deepcopy(graph_def)
    functions = (node for function in seeded.library.function for node in function.node_def)
    for node in (*seeded.node, *functions):
        if node.op in RANDOM and not node.attr["seed"].i and not node.attr["seed2"].i:
            node.attr["seed"].i, node.attr["seed2"].i = 1, zlib.crc32(node.name.encode())
    values = {f"{name}:0": value for name, value in feeds.items()}
    with tf.compat.v1.Session(graph=imported(seeded)) as session:
        for initializer in setup:  # one may read the variable of another
            session.run(initializer, values)
        measure = partial(_measure, session, [fetches, updates], values)
        # Fetched together with the updates, a variable could be read before or after them.
        outputs, first = _measure(session, fetches, values)
        peak = measure()[1]
        outputs += session.run(fetches, values) if updates else []
        return outputs, max(peak, *(measure()[1] for _ in range(_RUNS - 1))), first


def _measure(session: Any, fetches: Any, values: Feeds) -> tuple[Any, int]:
    """Run once, and return the results and the peak of the allocators' own records."""
    options = tf.compat.v1.RunOptions(trace_level=tf.compat.v1.RunOptions.FULL_TRACE)
    report = tf.compat.v1.RunMetadata()
    results = session.run(fetches, values, options, report)
    nodes = [node for device in report.step_stats.dev_stats for node in device.node_stats]
    records = [record for node in nodes for use in node.memory for record in use.allocation_records]
    records.sort(key=lambda record: (record.alloc_micros, record.alloc_bytes))
    return results, max(accumulate(record.alloc_bytes for record in records), default=0)
