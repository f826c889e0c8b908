"""The exception that leaves a loop to the host."""

from rtckern.ir.lines import Line


class Unfit(Exception):
    """A loop cannot be compiled, or would gain nothing. The host then drives it, which is always
    right. The reason completes the words "because ..."."""

    def __init__(self, reason: str, line: Line | None = None) -> None:
        super().__init__(reason)
        self.reason, self.line = reason, line


class LargeTrips(Unfit):
    """The device takes longer over each trip than the host takes to launch it."""
