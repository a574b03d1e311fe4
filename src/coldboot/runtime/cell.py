"""What running a cell returns."""

from dataclasses import dataclass


@dataclass(frozen=True)
class CellError:
    type: str  # the exception's class name
    message: str
    traceback: str
    hint: str | None


@dataclass(frozen=True)
class CellEffect:
    """An effect that a cell asked for. It stands whether or not the cell does."""

    key: str
    status: str
    replayed: bool  # it was done before, and was not sent again


@dataclass(frozen=True)
class Cell:
    ok: bool
    seq: int
    stdout: str
    stderr: str
    value: str | None
    error: CellError | None
    changed: list[str]  # the names that it wrote or deleted
    lost: dict[str, str]  # the names that are not stored, in whole or in part, and why
    effects: list[CellEffect]
