"""The length of every dimension in a model, as a formula in the lengths of its inputs.

`lengths` has the formulas, `nodes` the view of one node, `dimensions` and `numbers` what each
operator does to shapes and to small integer tensors, and `inference` the pass over a model.
"""
