"""The seal after each handoff. For a user without a key, it loads nothing more and costs one look at the disk."""

import os
import warnings

from coldboot.base import system
from coldboot.base.errors import SealWarning
from coldboot.base.system import ospath
from coldboot.seals.kinds import SEAL, SIGNER_FILE
from coldboot.store.session import Session


def seal_handoff(session: Session) -> None:
    """Seal, unless it is a tenant or there is no key. A failure only warns, since the handoff has to reach git."""
    try:
        if not session.store.tenant and _has_key(session):
            from coldboot.seals.journal import SealedJournal
            from coldboot.seals.seals import open_sealer

            with open_sealer(SealedJournal(session)) as sealer:
                sealer.seal()
    except Exception as error:
        hint = getattr(error, "hint", "Run `coldboot seal`.")
        warnings.warn(f"The handoff is stored, but was not sealed. {error} {hint}", SealWarning, stacklevel=4)


def _has_key(session: Session) -> bool:
    try:
        os.lstat(ospath.join(system.keys_folder(), SIGNER_FILE))
    except (FileNotFoundError, NotADirectoryError):
        return False
    except OSError:  # many a container cannot read its home, and never had a key there
        return any(session.store.rows(SEAL, limit=1))
    return True
