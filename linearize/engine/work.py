"""The unit in which every search counts its effort.

A search adds a fixed amount of *work* for each thing that it does, chosen so that one unit takes
a nanosecond or two on a current core. A limit in work therefore ends a search at the same point
on any machine, which a limit in seconds does not. A long job is a generator that yields the work
done since it last yielded.
"""

MILLISECOND = 1_000_000
SECOND = 1000 * MILLISECOND

# The work between two checks of the limits. More is less overhead, but a later answer to Ctrl-C.
SLICE = 4 * MILLISECOND
