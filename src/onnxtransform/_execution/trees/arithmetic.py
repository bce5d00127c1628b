"""The lists of operations that traced numbers have been through, each under a number."""

from onnxtransform._execution.trees.features import ROUND, ColumnOperation

_ROUND = ColumnOperation(ROUND)
_MOST_OPERATIONS = 32


class Programs:
    """Number 0 is the empty one.

    A program is computed in the type of its result. One that changes precision is computed in
    double instead, and rounds after each float32 operation, which gives the same bits.
    """

    def __init__(self) -> None:
        self._listed: list[tuple[ColumnOperation, ...]] = [()]

    def __getitem__(self, number: int) -> tuple[ColumnOperation, ...]:
        return self._listed[number]

    def extended(self, number: int, operation: ColumnOperation, in_float32: bool) -> int:
        rounds = in_float32 and _ROUND in self[number]
        return self._added((*self[number], operation, *[_ROUND] * rounds))

    def converted(self, number: int, to_float32: bool) -> int:
        program = self[number]
        if to_float32:
            return self._added((*program, _ROUND))
        if _ROUND in program:
            return number
        return self._added((_ROUND, *(each for own in program for each in (own, _ROUND))))

    def _added(self, program: tuple[ColumnOperation, ...]) -> int:
        """Raises ValueError for one that is too long to be worth keeping."""
        if len(program) > _MOST_OPERATIONS:
            raise ValueError
        self._listed.append(program)
        return len(self._listed) - 1
