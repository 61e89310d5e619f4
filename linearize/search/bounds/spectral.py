"""The spectral bound: at some step half of the ops are done, and no bisection is cheap.

Spread each link's size over the pairs of its pins, so thinly that no cut takes more than that size.
A cut of the resulting graph is at least its algebraic connectivity times a measure of the cut's
balance (Fiedler 1973). On a blocked matrix product, this is the area of a face of the cube.

The eigenvalue is only estimated. A Cholesky factorisation then proves that it is no lower.
"""

import random
from collections.abc import Generator

import numpy as np
from numpy.typing import NDArray

from linearize.search.bounds.links import Links

_MOST_LINKS = 2000  # the matrix is dense, and its factorisation cannot be interrupted
_MOST_PAIRS = 4_000_000
_POWERS = 12
_LEAST_CONNECTIVITY = 1.5 / _POWERS  # below this, so few powers overestimate it
_SHARES = 0.98, 0.85, 0.6  # of the estimate, tried in turn
_MARGIN = 1e-6  # far more than rounding can move an eigenvalue of such a matrix


def spectral_bound(links: Links, known: int, rng: random.Random) -> Generator[int, None, int]:
    """Return a bound above `known`, or 0. Yields work, each time before it is done."""
    links = links.largest_component()
    count, link, op = len(links.size), links.pins.rows(), links.pins.items
    pair_count = int((np.bincount(op) ** 2).sum())  # of links that share a pin
    if not 1 < count <= _MOST_LINKS or pair_count > _MOST_PAIRS:
        return 0
    pins = links.pins.lengths()
    weight = links.size / (pins // 2 * (pins - pins // 2.0))  # of each pair of a link's pins
    mass = np.bincount(op, (weight * pins)[link])
    balance = (mass.sum() ** 2 - mass.max() ** 2) / (4 * mass.sum())

    # The normalised Laplacian is I - AA'. A'A has the same eigenvalues, and is smaller.
    def walk(by_link: NDArray[np.float64]) -> NDArray[np.float64]:
        by_op = np.bincount(op, (by_link * np.sqrt(weight))[link]) / mass
        return np.bincount(link, by_op[op]) * np.sqrt(weight)

    yield 300_000 + 100 * _POWERS * len(op)
    first = np.sqrt(weight / mass.sum()) * pins  # its eigenvector for the eigenvalue 1
    vector = np.array([rng.gauss(0, 1) for _ in range(count)])
    for _ in range(_POWERS):
        vector = walk(vector / max(np.linalg.norm(vector), _MARGIN))
        vector -= first * (first @ vector)
    connectivity = 1 - np.linalg.norm(vector)
    estimate = connectivity * balance if connectivity > _LEAST_CONNECTIVITY else 0
    tries = [_rounded(share * estimate) for share in _SHARES]
    if not (tries := [bound for bound in tries if bound > known]):
        return 0

    yield 20 * pair_count + 10 * count**2
    pairs = links.pins.transposed(links.op_count).take(op)
    cells = link[pairs.rows()] * count + pairs.items
    matrix = -np.bincount(cells, 1 / mass[op[pairs.rows()]], count**2).reshape(count, count)
    matrix = matrix * np.outer(np.sqrt(weight), np.sqrt(weight)) + 2 * np.outer(first, first)
    for bound in tries:
        yield count**3 // 60
        try:
            np.linalg.cholesky(matrix + np.eye(count) * (1 - bound / balance - _MARGIN))
        except np.linalg.LinAlgError:
            continue
        return bound
    return 0


def _rounded(bound: float) -> int:
    """Keep a few bits, so that machines that round differently get the same bound."""
    shift = max(int(bound).bit_length() - 8, 0)
    return int(bound) >> shift << shift
