"""From a trace to code that runs within a budget, and from a call to the plan that serves it.

`plan` orders and fits one trace, `grouping` and `fusion` merge calls in the result, `store` keeps
the plans of one model, `disk` keeps fits between runs, and `description` puts a plan into words.
"""
