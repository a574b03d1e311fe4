"""A long list of blobs under one address, so that a version which changes a few of them need not name them all again.

A *list* is a blob whose bytes are addresses, of other lists or of plain blobs. Whatever keeps a list keeps all that
is in it. Where one list ends depends only on the addresses, so two versions share those that an edit did not reach.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress

from coldboot.base.errors import Damaged
from coldboot.store import blobs, chain
from coldboot.store.model import Bytes

Fetch = Callable[[str], Bytes]
_SHORTEST, _LONGEST, _LONGEST_ROOT = 3, 24, 8
_LAST_DIGITS = "048c"  # an address that ends in one of these ends its list


def fold(addresses: Sequence[str]) -> tuple[str, dict[str, bytes]]:
    """The one list that holds these addresses in order, and it and each list in it by address, innermost first."""
    lists: dict[str, bytes] = {}

    def listed(members: Sequence[str]) -> str:
        content = bytes.fromhex("".join(members))
        address = blobs.address_of_list(content)
        lists[address] = content
        return address

    while len(addresses) > _LONGEST_ROOT:
        addresses = list(map(listed, _runs(addresses)))
    return listed(addresses), lists


def _runs(addresses: Sequence[str]) -> Iterator[Sequence[str]]:
    start = 0
    for end, address in enumerate(addresses, 1):
        if (
            end == len(addresses)
            or end - start == _LONGEST
            or (address[-1] in _LAST_DIGITS and end - start >= _SHORTEST)
        ):
            yield addresses[start:end]
            start = end


def unfold(address: str, fetch: Fetch) -> list[str]:
    """The plain blobs in a list, in order."""
    found, pending = [], [address]
    while pending:
        if blobs.is_list(each := pending.pop()):
            pending += reversed(chain.addresses_in(bytes(fetch(each))))
        else:
            found.append(each)
    return found


def reachable(addresses: Iterable[str], fetch: Fetch, known: set[str] | None = None) -> set[str]:
    """These addresses and all that their lists hold. Those in `known` are left out, with all that they hold.

    A damaged list holds nothing: its value cannot be loaded, and that must not stand in the way of an erasure.
    """
    found, pending = set[str](), list(addresses)
    while pending:
        if (each := pending.pop()) not in found and not (known and each in known):
            found.add(each)
            if blobs.is_list(each):
                with suppress(Damaged):
                    pending += chain.addresses_in(bytes(fetch(each)))
    return found
