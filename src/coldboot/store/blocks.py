"""`ws.transaction()`: a block whose writes of keys, variables and rows are one entry, as a cell's are."""

from collections.abc import Iterator
from contextlib import contextmanager

from coldboot.base.text import some
from coldboot.store.kinds import Facts, Kind
from coldboot.store.session import Session, open_blocks

TRANSACTION = Kind("transaction", Facts, "The host wrote several keys, variables or rows together.")


class Block:
    def __init__(self, session: Session) -> None:
        session.require("transaction")
        self._session, self._transaction = session, session.begin()

    @contextmanager
    def entered(self) -> Iterator[None]:
        """It holds for this thread or task, and for those that inherit its context."""
        token = open_blocks.set({**open_blocks.get(), self._session: self._transaction})
        try:
            with self._transaction:
                yield
        finally:
            self._transaction.is_over = True
            open_blocks.reset(token)

    def commit(self) -> None:
        if keys := self._transaction.written():
            self._transaction.commit(TRANSACTION, f"wrote {some(keys)}")
