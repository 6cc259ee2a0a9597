"""Tell that two sets are equal without visiting their points."""

from __future__ import annotations

from stepcalc.points._core import Points


def same_definition(first: Points, second: Points) -> bool:
    """Whether two sets were built in the same way from equal numbers.

    If so, they have the same points. If not, they still may.

    >>> from stepcalc.points import Stride, pick
    >>> same_definition(pick(Stride(2), Stride(3)), pick(Stride(2), Stride(3)))
    True
    >>> same_definition(pick(Stride(2), Stride(3)), Stride(6))
    False
    """
    pending: list[tuple[object, object]] = [(first, second)]
    compared = set()  # sets share their parts, so one pair can be reached by many paths
    while pending:
        left, right = pending.pop()
        if not isinstance(left, Points) or not isinstance(right, Points):
            if left != right:
                return False
            continue
        if left is right or (left, right) in compared:
            continue
        compared.add((left, right))

        if type(left) is not type(right):
            return False
        left_values = left.definition()
        right_values = right.definition()
        if left_values is None or right_values is None:
            return False
        if len(left_values) != len(right_values):
            return False
        pending.extend(zip(left_values, right_values))
    return True
