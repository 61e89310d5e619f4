"""From a traced program to the graph that `linearize.fit` is given, and from its result back.

`rules` says how each ATen op can be cut, and `factors` takes flattened dimensions apart. `dataflow`
makes the graph, and `lowering` prices its parts. `builder` turns the fitted graph into a program,
with `part_calls` for a part of one op, and with `emitter` to learn what each new call does.
"""
