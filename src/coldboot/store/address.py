"""The address of a workspace on a PostgreSQL server. Nothing that this module shows has the password in it."""

import os
import re
from dataclasses import dataclass, replace
from hashlib import sha256
from urllib.parse import unquote, urlencode

from coldboot.base.errors import BadInput
from coldboot.base.system import ospath
from coldboot.store.model import check_key

VARIABLE = "COLDBOOT_STORE"
_URL = re.compile(
    r"postgres(?:ql)?://(?:(?P<user>[^:@/?]*)(?::(?P<password>[^@/]*))?@)?(?P<place>[^@?]*)(?:\?(?P<query>.*))?"
)
_PLACE = re.compile(r"(?:(?:\[[^\]]*\]|[^:,/\[]*+)(?::\d*)?(?:,|(?=/|$)))*(?:/.*)?")  # a password is no port
_PARAMETER = re.compile(r"(?:user|password|sslpassword|workspace)=.*|[a-z_]+=[^@]*")
_DEFAULTS = {"workspace": "default", "schema": "coldboot"}
_SHOWN = ("host", "port", "dbname", "user", "service", *_DEFAULTS)
KEEPALIVES = {"keepalives_idle": "10", "keepalives_interval": "5", "keepalives_count": "3"}  # for libpq
_LONGEST_URL = 8192
_PATIENCE = 10


@dataclass(frozen=True, repr=False)
class Address:
    """A PostgreSQL URL, taken apart. Its repr is safe to show."""

    given: str  # as it was written, for a child process
    url: str  # for libpq: with the password, and without our own parameters
    shown: str
    place: str  # the same for every spelling of the URL, and for every role
    schema: str
    workspace: str
    is_named: bool  # if not, the workspace is one project's alone
    patience: int  # for how many seconds an outage is retried
    passwords: tuple[str, ...]  # as they are written and as they are meant, the longest first

    def __repr__(self) -> str:
        return self.shown

    @property
    def queue_schema(self) -> str:
        """Where workers keep their queue. Each workspace has its own."""
        return "coldboot_queue_" + sha256(f"{self.schema} {self.workspace}".encode()).hexdigest()[:16]

    def of_tenant(self, ref: str) -> "Address":
        """That of a tenant's store, or with no `ref`, of their directory. No URL can name either."""
        workspace = f"\1{sha256(self.workspace.encode()).hexdigest()[:32]}/{ref}"
        shown = f"{self.shown} ({f'tenant {ref}' if ref else 'its tenants'})"
        return replace(self, workspace=workspace, is_named=True, shown=shown, place=f"{self.place}#{ref}")

    def without_password(self, text: str) -> str:
        """Mask the password. One that could be a word, such as `postgres`, is masked only in a URL or a setting."""
        for password in self.passwords:
            is_distinctive = len(password) >= (12 if password.isalpha() else 8 if password.isalnum() else 4)
            quoted = re.escape(password)
            text = re.sub(quoted if is_distinctive else f"(?<=:){quoted}(?=@)|(?i:(?<=password=)){quoted}", "***", text)
        return text


def from_environment() -> Address | None:
    """The one place that reads COLDBOOT_STORE. It is for `Location.of`: an open workspace has `store.address`."""
    text = os.environ.get(VARIABLE, "").strip()
    return parse(text) if text else None


def environment_for_child(address: Address | None) -> dict[str, str]:
    """This process's environment, for a child that should open the same store. None stands for the local one."""
    environment = {name: value for name, value in os.environ.items() if name != VARIABLE}
    if address:
        environment[VARIABLE] = address.given
    return environment


def environment_for_worker(address: Address | None) -> dict[str, str]:
    """This process's environment without the store or its password, for a child that goes through its host."""
    environment = environment_for_child(None)
    if address and environment.get("PGPASSWORD") in address.passwords:
        del environment["PGPASSWORD"]
    return environment


def parse(text: str) -> Address:
    match = _URL.fullmatch(text) if len(text) <= _LONGEST_URL and text.isprintable() else None
    pairs = list(filter(None, (match["query"] or "").split("&"))) if match else []
    if not match or not _PLACE.fullmatch(match["place"]) or not all(map(_PARAMETER.fullmatch, pairs)):
        raise malformed()
    given = {name: unquote(value, errors="surrogateescape") for name, _, value in (p.partition("=") for p in pairs)}
    if len(given) < len(pairs):
        raise BadInput(f"{VARIABLE} gives a parameter twice.", hint="Keep the one that you mean.")
    schema, workspace = (given.get(name, _DEFAULTS[name]) for name in ("schema", "workspace"))
    if not re.fullmatch("(?!pg_)[a-z_][a-z0-9_]{0,62}", schema):
        raise BadInput(
            f"The schema in {VARIABLE} is not a plain name.", hint="Use up to 63 small letters, digits and underscores."
        )
    patience = given.get("connect_timeout", str(_PATIENCE))
    if not re.fullmatch("[1-9][0-9]{0,5}", patience):
        raise BadInput(f"The connect_timeout in {VARIABLE} is not usable.", hint="Give whole seconds, 1 or more.")
    user = f"{match['user']}@" if match["user"] else ""
    return Address(
        given=text,
        url=_joined(text[: match.end("place")], [pair for pair in pairs if pair.partition("=")[0] not in _DEFAULTS]),
        shown=_joined(f"postgresql://{user}{match['place']}", [p for p in pairs if p.partition("=")[0] in _SHOWN]),
        place=_place(match, given),
        schema=schema,
        workspace=check_key(f"workspace's name in {VARIABLE}", workspace, 200),
        is_named="workspace" in given,
        patience=int(patience),
        passwords=_passwords(match["password"], pairs),
    )


def _place(match: re.Match[str], given: dict[str, str]) -> str:
    """One spelling of the URL. As in libpq, a parameter outranks the URL's own part, and that the environment."""
    servers, _, database = match["place"].partition("/")
    each_server = [re.fullmatch(r"\[?(.*?)\]?(?::(\d*))?", each) for each in servers.split(",")]
    hosts, ports = (",".join(each[part] or "" for each in each_server if each).strip(",") for part in (1, 2))

    def setting(name: str, in_url: str | None, variable: str) -> str:
        return given.get(name) or unquote(in_url or "") or os.environ.get(variable, "")

    host = setting("host", hosts, "PGHOST") or setting("hostaddr", None, "PGHOSTADDR")
    host = ospath.normpath(host) if host.startswith("/") else host.lower()
    settings = {
        "host": "localhost" if host in ("", "127.0.0.1", "::1") else host,
        "port": setting("port", ports, "PGPORT") or "5432",
        "dbname": setting("dbname", database, "PGDATABASE") or setting("user", match["user"], "PGUSER"),
        "service": setting("service", None, "PGSERVICE"),
        **{name: given.get(name, default) for name, default in _DEFAULTS.items()},
    }
    return f"postgresql://?{urlencode({name: value for name, value in settings.items() if value}, errors='replace')}"


def _passwords(after_user: str | None, pairs: list[str]) -> tuple[str, ...]:
    given = {name: value for name, _, value in (pair.partition("=") for pair in pairs)}
    written = [each for each in (after_user, given.get("password"), given.get("sslpassword")) if each]
    inherited = None if after_user or given.get("password") else os.environ.get("PGPASSWORD")
    return tuple(sorted(filter(None, {*written, *map(unquote, written), inherited}), key=len, reverse=True))


def _joined(start: str, pairs: list[str]) -> str:
    return f"{start}?{'&'.join(pairs).replace('@', '%40')}" if pairs else start


def malformed() -> BadInput:
    """The error for a malformed URL. It quotes nothing, since there is no telling which part is the password."""
    return BadInput(
        f"{VARIABLE} is not a valid PostgreSQL URL, or has a parameter that does not exist. Nothing was opened.",
        hint="Write it as postgresql://USER:PASSWORD@HOST:PORT/DATABASE?workspace=NAME, with any @ / ? & % or space "
        "in the password percent-encoded. Unset it to use the local store.",
    )
