"""A planned call of a model, inside a training loop that is not ours.

`trace` makes one program of the forward and the backward pass, and `run` drives it from autograd.
`replay` and `lazy` supply what that program left out. `planned` joins them for `limit`, for the
`torch.compile` backend and for `reorder`.
"""
