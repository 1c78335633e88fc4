"""Every failure that Tailrace reports. A message names the thing, what was found and what to do."""


class TailraceError(Exception):
    """The job failed. Whatever was committed before stays valid."""

    def __reduce__(self) -> tuple[object, ...]:
        # Errors come back from workers. Pickle would call a subclass's constructor with the finished message.
        return _rebuilt, (type(self), self.args), self.__dict__


def _rebuilt(kind: type[TailraceError], args: tuple[object, ...]) -> TailraceError:
    return kind.__new__(kind, *args)


class UsageError(TailraceError):
    """The arguments cannot work as given."""


class InputError(TailraceError):
    """A file, export or item is not what it should be."""


class TypeChangeError(TailraceError):
    """A value would change a column's type, and the rules say to stop then."""


class ResyncNeededError(TailraceError):
    """Changes may have been missed, and only a new snapshot can mend that."""


class OvertakenError(TailraceError):
    """Another process now owns the destination table."""


class RewoundError(TailraceError):
    """The destination lost commits that it had confirmed, as after a failover or a restore."""


class ReopenError(RewoundError):
    """Someone else has changed what a run must know, which opening the table again will find."""


class LoginError(TailraceError):
    """A database refused the login. Trying again could lock the user out."""


class BusyError(TailraceError):
    """Someone else holds the destination."""


class TransientError(TailraceError):
    """A failure that may pass, so the work can be tried again."""


class ThrottledError(TransientError):
    """AWS asked for a lower rate."""


class StoppedError(TailraceError):
    """The job was asked to stop before it was done."""
