"""When DuckDB merges row groups, and up to what size. Each commit adds one, and leaves dead rows in others."""

_OPENINGS_PER_MERGE = 8  # merging after every one would rewrite the same rows again and again
_VECTOR_ROWS = 2048  # a group holds a whole number of these
_SMALL_GROUP_ROWS = 4 * _VECTOR_ROWS
_LARGE_GROUP_ROWS = 32 * _VECTOR_ROWS
_HEADROOM = 3


class Merging:
    """A merge holds up a commit while it rewrites up to three groups, and frees the room of at least one.

    So the groups that it makes are only as large as it takes to keep up with the writes.
    """

    def __init__(self) -> None:
        self._openings = _OPENINGS_PER_MERGE // 2  # so that short runs get their turn too
        self._untidy_rows = 0

    def note(self, added: int, replaced: int) -> None:
        self._untidy_rows += replaced if added >= _SMALL_GROUP_ROWS else added

    def on_opening(self) -> int | None:
        """The rows of a merged group, if a merge is due."""
        self._openings += 1
        if self._openings % _OPENINGS_PER_MERGE:
            return None
        rows, self._untidy_rows = _HEADROOM * self._untidy_rows // _VECTOR_ROWS * _VECTOR_ROWS, 0
        return min(max(rows, _SMALL_GROUP_ROWS), _LARGE_GROUP_ROWS)
