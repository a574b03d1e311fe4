"""Tenants: a workspace for each customer."""

import click

from coldboot.cli.common import Invocation, as_json, command, confirm, group, option, table, when
from coldboot.cli.effects import described


@group("tenants")
def tenants() -> None:
    """List and erase tenants, and see what waits in any of them.

    A tenant is a workspace of its own, such as one customer's. `--tenant NAME` makes any other command work in one.

    $ coldboot tenants waiting
    """


@command("list", tenants)
def list_tenants(cli: Invocation) -> None:
    """List their names.

    $ coldboot tenants list
    """
    names = cli.open().tenants.list()
    cli.show(names, list(map(_shown, names)) or "No tenants.")


@command("waiting", tenants)
def waiting(cli: Invocation) -> None:
    """List every tenant's effects in doubt and requests for approval.

    $ coldboot tenants waiting
    """
    found = cli.open().tenants.waiting()
    rows = [(_shown(each.tenant), each.key, each.status, when(each.at), described(each, 300)) for each in found]
    cli.show(found, table([("TENANT", "KEY", "STATUS", "AT", ""), *rows]) if found else "Nothing waits.")


@command("erase", tenants)
@click.argument("name")
@option("--yes", "Do not ask first.")
def erase(cli: Invocation, name: str, yes: bool) -> None:
    """Remove all that a tenant has stored, for good.

    The keys of its effects still block. It is refused while one of them is pending or in doubt.

    $ coldboot tenants erase ada --yes
    """
    ws = cli.open()
    ws.tenants.open(name, create=False).close()
    confirm(f"This removes everything that the tenant {_shown(name)} has stored.", given=yes)
    ws.tenants.erase(name)
    cli.show({"erased": name}, f"Erased the tenant {_shown(name)}. Exports and backups are not affected.")


def _shown(name: str) -> str:
    """One that could pass for another, or for two, is quoted."""
    return name if name.isprintable() and name == name.strip() and not name.startswith('"') else as_json(name)
