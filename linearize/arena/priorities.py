"""Rules for which buffers go to the bottom of the arena. Higher numbers go first.

Any priority gives a valid packing. The rules use only products and square roots, which round alike
on every machine.
"""

import numpy as np

from linearize.arena.packing_problem import Floats, PackingProblem


def longest(problem: PackingProblem) -> Floats:
    """By the length of the span; the size only breaks ties."""
    return problem.end - problem.start + problem.size / (problem.size.max() + 1.0) / 2


def largest(problem: PackingProblem) -> Floats:
    return problem.size.astype(float)


def largest_area(problem: PackingProblem) -> Floats:
    return (problem.end - problem.start) * problem.size.astype(float)


def long_and_large(problem: PackingProblem) -> Floats:
    return (problem.end - problem.start) * np.sqrt(problem.size)


def longest_near_the_peak(problem: PackingProblem) -> Floats:
    """By length times the 32nd power of the pressure, so only nearly full spans keep their rank."""
    weight = problem.pressure
    for _ in range(5):
        weight = weight * weight
    return longest(problem) * weight


def last_to_end(problem: PackingProblem) -> Floats:
    """A stack, as in a training step: what is freed last lies lowest."""
    return problem.end * (problem.sections + 1.0) - problem.start


def first_to_start(problem: PackingProblem) -> Floats:
    return (problem.sections - problem.start) * (problem.sections + 1.0) + problem.end


CONSTRUCTIVE = (largest_area, last_to_end, longest, first_to_start, longest_near_the_peak)
SEARCHING = (longest, largest_area, longest_near_the_peak, long_and_large)
AT_THE_PEAK = (longest, largest, first_to_start, last_to_end)
