"""The memory that ops really take.

`sizes` counts tensors as the allocator does. `kernels` adds what fake tensors do not show, from a
`probe` of the real kernel or else from `estimates`. `copies` takes needless tensors out of a trace.
"""
