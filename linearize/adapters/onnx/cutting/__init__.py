"""Cutting an ONNX model's nodes into parts, so that a default session takes less memory.

Each cut becomes a `Loop` whose body is the original nodes on one slice of their inputs. A runtime
cannot reorder the rounds of a loop, fuses the body's nodes as it did before, and packs each weight
once. The number of rounds is computed from the shapes, so open dimensions stay open.

`rules` says how each operator can be cut, `planning` hands that to the core, `bounds` finds where
the parts begin and end, `building` writes the loops, and `fitting` measures them in the runtime.
"""
