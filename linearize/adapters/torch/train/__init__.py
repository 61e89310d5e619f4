"""A whole training step as one program.

`trace` makes it, with calls to `update` for the optimizer. Under a budget, `blocks` states it for
`linearize.fit`, and `rebuild` turns the fitted graph back into a program. `step` runs it.
"""
