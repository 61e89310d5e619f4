"""From PyTorch code to a `Program`, without computing anything.

`tracer` does that for Python code, and `interpreter` for an FX graph. A trace is a straight line
of ops, so it holds only while its assumptions do: `inputs`, `guards` and `snapshot` check them,
and `refusals` names the code that no trace could repeat.
"""
