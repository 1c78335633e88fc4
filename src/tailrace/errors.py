"""Every failure that Tailrace reports. It has a finding, which names the thing, and if possible a remedy."""

from enum import StrEnum


class End(StrEnum):
    SOURCE = "source"
    DESTINATION = "destination"


class TailraceError(Exception):
    """The job failed. Whatever was committed before stays valid."""

    end: End | None = None
    """Where it failed, if that is known."""
    is_lasting = False
    """Trying again is useless or does harm. Any other fault can be mended while a follower waits, as by a grant."""

    def __init__(self, finding: str = "", remedy: str | None = None, *, setting: str | None = None) -> None:
        """`setting` is the one to change, by its Python name. The texts name it with `wording.say`."""
        self.finding, self.remedy, self.setting = finding, remedy, setting
        super().__init__(str(self))

    def __str__(self) -> str:
        if not self.remedy:
            return self.finding
        is_one_sentence = self.remedy[0].islower() and not self.finding.endswith(".")
        return f"{self.finding}{':' if is_one_sentence else ''} {self.remedy}"

    def __reduce__(self) -> tuple[object, ...]:
        # Errors come back from workers. Pickle would call a subclass's constructor with the finished message.
        return _rebuilt, (type(self), self.args), self.__dict__


def _rebuilt(kind: type[TailraceError], args: tuple[object, ...]) -> TailraceError:
    return kind.__new__(kind, *args)


def explained(raised: Exception) -> TailraceError:
    if isinstance(raised, TailraceError):
        return raised
    if isinstance(raised, OSError):
        return TailraceError(str(raised))
    error = TailraceError(f"Tailrace failed with an unexpected {type(raised).__name__}. This is a bug.")
    error.__cause__ = raised  # its text is left out, since it may quote an item
    return error


def sentence(error: Exception) -> str:
    """Its message with one full stop, since a library's text may end without."""
    return f"{str(error).rstrip('.')}."


class UsageError(TailraceError):
    """The arguments cannot work as given."""

    is_lasting = True


class InputError(TailraceError):
    """A file, export or item is not what it should be."""

    is_lasting = True

    def at(self, place: str) -> "InputError":
        """Make a whole sentence of a fragment, which was raised where the place is not known."""
        finding = f"{place}: {self.finding}{'' if self.remedy else '.'}"
        return InputError(finding, self.remedy and f"{self.remedy}.", setting=self.setting)


class TypeChangeError(TailraceError):
    """A value would change a column's type, and the rules say to stop then."""

    is_lasting = True


class ResyncNeededError(TailraceError):
    """Changes may have been missed, and only a new snapshot can mend that."""

    is_lasting = True


class OvertakenError(TailraceError):
    """Another process now owns the destination table."""

    is_lasting = True


class RewoundError(TailraceError):
    """The destination lost commits that it had confirmed, as after a failover or a restore."""


class ReopenError(RewoundError):
    """Someone else has changed what a run must know, which opening the table again will find."""


class LoginError(TailraceError):
    """A database refused the login. Trying again could lock the user out."""

    is_lasting = True


class BusyError(TailraceError):
    """Someone else has held the destination for longer than the user allows."""

    is_lasting = True


class TransientError(TailraceError):
    """A failure that may pass, so the work can be tried again."""


class ThrottledError(TransientError):
    """AWS asked for a lower rate."""


class HeldError(TransientError):
    """Someone else holds a file or a lock that is needed."""


class SilenceError(TransientError):
    """A deadline has passed."""


class OutageError(TailraceError):
    """A failure that may pass has lasted for longer than the job waits."""

    def __init__(self, last: TransientError, seconds: float) -> None:
        super().__init__(f"{sentence(last)} Gave up after {seconds:.0f} seconds.", "Run again once it answers.")
        self.last, self.end = last, last.end


class StoppedError(TailraceError):
    """The job was asked to stop before it was done."""

    is_lasting = True
