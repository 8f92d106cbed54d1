"""Clusters vehicle sizes into classes. The members of a class share their conflict zones."""

from collections.abc import Iterable

import numpy as np

Size = tuple[float, float]  # Length and width in metres.
SizeClass = tuple[Size, ...]

# Zones are computed for each pair of classes, so their cost grows with the square of this number.
MAX_SIZE_CLASSES = 6
# Excess width costs more than excess length, as it can create conflicts with adjacent lanes.
_EXCESS_WEIGHTS = np.array([1.0, 3.0])


def group_sizes(sizes: Iterable[Size]) -> list[SizeClass]:
    """Return at most MAX_SIZE_CLASSES classes. Up to that many sizes get one class each.

    This is agglomerative clustering. The cost of a class is the sum, over its sizes, of the amounts
    by which the class's maximum length and width exceed that size.
    """
    classes: list[SizeClass] = [(size,) for size in sorted(set(sizes))]
    # (classes, 2): each class's maximum length and width, weighted.
    bounds = np.array([members[0] for members in classes]) * _EXCESS_WEIGHTS
    while len(classes) > MAX_SIZE_CLASSES:
        member_counts = np.array([len(members) for members in classes])
        # costs[i, j] is the increase in the cost of class i's members if class j is merged in.
        costs = np.maximum(bounds[None] - bounds[:, None], 0).sum(axis=2) * member_counts[:, None]
        costs = costs + costs.T + np.diag(np.full(len(classes), np.inf))
        target, source = sorted(divmod(int(costs.argmin()), len(classes)))
        classes[target] += classes.pop(source)
        bounds[target] = np.maximum(bounds[target], bounds[source])
        bounds = np.delete(bounds, source, axis=0)
    return classes
