"""Regular expressions that are compiled on first use: a command imports many more than it needs."""

import re
from typing import Any, cast


class _Pattern:
    def __init__(self, source: str, flags: int) -> None:
        self.pattern, self._flags = source, flags

    def __getattr__(self, name: str) -> Any:
        found = getattr(re.compile(self.pattern, self._flags), name)
        setattr(self, name, found)
        return found


def regex(source: str, flags: int = 0) -> re.Pattern[str]:
    """Use its methods. The functions of `re` do not take it."""
    return cast(re.Pattern[str], _Pattern(source, flags))
