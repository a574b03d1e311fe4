"""The built-in rule against secrets: which of the things that look like one are worth a refusal.

Redacting a harmless word costs little, but refusing it stops ordinary work. So published samples, the stock passwords
of tests, local logins, and values that may as well be code are let through.
"""

import os
from collections.abc import Callable, Sequence

from coldboot.base import secrets
from coldboot.base.secrets.model import CREDENTIALS, KEY, PASSWORD, Secret, pattern
from coldboot.base.system import ospath
from coldboot.clients.events import Action, ActionKind
from coldboot.guards.rules import SECRETS, RuleMatch, Rules

_HOLDERS = {
    ActionKind.SHELL: "The command",
    ActionKind.WRITE: "The new text",
    ActionKind.PROMPT: "The prompt",
    ActionKind.OUTPUT: "The output",
}
_KEEP_OUT = (
    "Keep it in a file that git ignores, such as .env, and refer to it by name. "
    "List that file in .gitignore first, and if git tracks it, run `git rm --cached` on it."
)
_UNSTAGE = "Move it to the environment or to a file that git ignores, and stage that change."
_MOST_FOLLOWED = 200  # secrets of one command
_NEARBY = 200  # characters on each side, within its line
_MOST_PATHS = 20
_ENV_FILE = r"\.env(?:rc)?(?:\.(?!example|sample|template|dist)[\w.-]+)?|[\w-]+\.env"
_PRETENDING = "test|fake|mock|wrong|invalid|sample|bad|dummy|demo"
_COUNTING = r"[_-]?(?:\d{0,4}|0?12345(?:6(?:7(?:8(?:90?)?)?)?)?|abc(?:def)?(?:123(?:456)?)?|xyz)!{0,2}"
# Values that say that they are not real
_MADE_UP = (
    rf"(?i)(?:(?:{_PRETENDING}|my|new|old)[_-]?)?pass(?:word)?{_COUNTING}"
    rf"|(?:{_PRETENDING})(?:[_-]?(?:api|key|token|secret|user|access|refresh|auth|client|jwt|value)){{0,3}}{_COUNTING}"
    r"|abc(?:def)?123(?:456)?|(?:0?1234567890?(?:abcdef)?)++\d{0,8}"
)
# What the passwords of development databases and of tests are made of
_STOCK_WORDS = (
    f"{_PRETENDING}|password|passwd|pass|pwd|pw|secret|development|dev|local|localhost|root|admin|user|guest|app|db|my|new"
    "|old|super|top|very|not|some|secure|insecure|strong|weak|valid|correct|default|temp|only|key|jwt|api|ci|ing|foo|bar"
    "|postgresql|postgres|pg|mysql|mariadb|mongo|redis|rabbitmq|rabbit|minio|elastic|docker|django|keycloak|grafana"
)
_STOCK = rf"(?i)(?:(?:{_STOCK_WORDS})[_ -]?){{1,5}}{_COUNTING}"
_PLAIN = r"[a-z]++(?:[_-][a-z]++)*+[_-]?\d{0,4}"
_THIS_MACHINE = r"(?:localhost|127\.0\.0\.1|0\.0\.0\.0|\[::1\]|host\.docker\.internal|[\w-]+\.localhost)(?![\w.-])"
_URL_USER = r"://([^\s/:@]*+):$"
# The keys that jwt.io has signed its samples with, and the start of the key that Azure's emulator always has
_SAMPLE_KEYS = (b"your-256-bit-secret", b"a-string-secret-at-least-256-bits-long", b"secret")
_EMULATOR_KEY = "Eby8vdM02xNO"


def secret_hits(
    rules: Rules, action: Action, destinations: Callable[[str], Sequence[str]] = lambda _: (), *, holder: str = ""
) -> list[RuleMatch]:
    """`destinations` gives the files that a secret goes to, or none if it may go anywhere else."""
    if action.kind in rules.unsearched or not (found := leaks_in(action.text)):
        return []
    is_commit = action.kind == ActionKind.COMMIT
    if len(found) <= _MOST_FOLLOWED or action.kind != ActionKind.SHELL:
        places = _SafePlaces(rules, is_commit=is_commit)
        found = [(kind, value) for kind, value in found if not places.may_hold(destinations(value), value)]
    if not found:
        return []
    kinds = ", ".join(dict.fromkeys(kind for kind, _ in found))
    what = f"{_HOLDERS.get(action.kind) or holder or 'The text'} holds what looks like a secret ({kinds})."
    return [RuleMatch(SECRETS, what, _UNSTAGE if is_commit else _KEEP_OUT)]


def leaks_in(text: str) -> list[tuple[str, str]]:
    """The kind and the value of each secret that is worth a refusal."""
    found = (each for each in secrets.find(text) if not each.is_doubtful and not _is_harmless(text, each))
    return list(dict.fromkeys((each.kind, text[each.start : each.end]) for each in found))


class _SafePlaces:
    """Where one action may put a secret: in `allow_secrets`, a file that git ignores, or one that has it already."""

    def __init__(self, rules: Rules, *, is_commit: bool) -> None:
        self._rules = rules
        self._is_commit = is_commit
        self._known: dict[str, str | None] = {}  # by path, the text of the file, or None if it is meant for secrets

    def may_hold(self, paths: Sequence[str], value: str) -> bool:
        if not 0 < len(paths) <= _MOST_PATHS:
            return False
        for path in paths:
            if path not in self._known:
                self._known[path] = self._look_at(path)
        return all((text := self._known[path]) is None or value in text for path in paths)

    def _look_at(self, path: str) -> str | None:
        from coldboot.base.secrets import marks
        from coldboot.guards.paths import is_covered, is_within

        project = self._rules.project
        if is_within(path, project) and is_covered(self._rules.allowed_secrets, path[len(project) :].lstrip("/")):
            return None
        if self._is_commit:
            return ""
        return None if _is_ignored(path) else marks.text_of(path)


def _is_ignored(path: str) -> bool:
    """A file that git tracks is not. Outside any repository, a .env counts."""
    from pathlib import Path

    from coldboot.base import git

    folder = next(filter(os.path.isdir, Path(path).parents), Path("/"))
    if not git.in_repository(folder):
        return pattern(_ENV_FILE).fullmatch(os.path.basename(path)) is not None
    return git.run(folder, "check-ignore", "--quiet", "--", ospath.relpath(path, folder), timeout=5).ok


def _is_harmless(text: str, secret: Secret) -> bool:
    value = text[secret.start : secret.end]
    if _is_sample(value):
        return True
    if secret.kind not in (PASSWORD, KEY, CREDENTIALS) or len(value) > _NEARBY:
        return False
    if pattern(_MADE_UP).fullmatch(value):
        return True
    before = text[max(0, secret.start - _NEARBY) : secret.start].rpartition("\n")[2]
    after = text[secret.end : secret.end + _NEARBY].partition("\n")[0]
    if user := after.startswith("@") and pattern(_URL_USER).search(before):
        return _is_local_login(user[1], value, after[1:])
    is_local = pattern(_THIS_MACHINE).search(f"{before} {after}") and pattern(_PLAIN).fullmatch(value)
    return bool(is_local or pattern(_STOCK).fullmatch(value))


def _is_local_login(user: str, password: str, host: str) -> bool:
    """A strong password is a secret wherever the server is, since the same one may open another."""
    if password == user and pattern(_PLAIN).fullmatch(user):
        return True
    is_stock = pattern(_STOCK).fullmatch(password.replace(user, "user") if user else password)
    if pattern(_THIS_MACHINE).match(host) or host.startswith("/"):
        return bool(is_stock or pattern(_PLAIN).fullmatch(password))
    is_container = pattern(r"[A-Za-z][\w-]*+(?!\.\w)").match(host)  # as a Compose file names one
    return bool(is_container and is_stock)


def _is_sample(value: str) -> bool:
    """Whether it is printed in its issuer's manual, or filled with x."""
    if value.endswith(("EXAMPLE", "EXAMPLEKEY")) or value.startswith(_EMULATOR_KEY):
        return True
    if len(value) < _NEARBY and value.lower().endswith("x" * 12):
        return True
    if not value.startswith("eyJ"):
        return False
    import hmac
    from base64 import urlsafe_b64encode

    signed, _, signature = value.encode(errors="replace").rpartition(b".")
    return any(urlsafe_b64encode(hmac.digest(key, signed, "sha256")).rstrip(b"=") == signature for key in _SAMPLE_KEYS)
