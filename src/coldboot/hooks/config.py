"""The `[hooks]` table of the config."""

from dataclasses import dataclass
from pathlib import Path

from coldboot.base import config

_SETTINGS = {
    "notes": config.Setting(
        "a number of tokens up to 2000", "300", lambda value: type(value) is int and 0 <= value <= 2000
    ),
    "mirror": config.SWITCH,
    "timeout": config.seconds("8", 20),
}


@dataclass(frozen=True)
class HookSettings:
    notes: int = 300
    mirror: bool = False
    timeout: float = 8


def hook_settings(project: Path) -> HookSettings:
    table = config.room_table(project, "hooks")
    if table is not None:
        config.check_table("hooks", table, _SETTINGS)
    return HookSettings(**table or {})
