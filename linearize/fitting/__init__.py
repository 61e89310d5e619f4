"""Meeting a memory budget: `fit` in `api`, the means that it tries in `table`, and one module or
package for each of those.
"""
