"""One thing that needs a person. `inbox/` finds them, and `status` lists them."""

from dataclasses import dataclass, field
from datetime import datetime

from coldboot.base.text import one_line


@dataclass(frozen=True)
class InboxItem:
    kind: str  # such as doubt, approval, job, run or check
    subject: str  # the effect's key, the job's id, the check's name, and so on
    version: str  # it changes when the item does
    title: str
    cause: str
    advice: str  # what to do
    command: str | None = None  # that does it, or begins to
    actions: list[str] = field(default_factory=list)  # what can be done with it in the viewer
    output: str | None = None  # the end of what it printed, or what is proposed
    is_failure: bool = False
    seq: int | None = None  # the entry that tells of it
    at: datetime | None = None
    tenant: str | None = None
    id: str = field(init=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "id", f"{self.kind}:{self.subject}")

    @property
    def line(self) -> str:
        whose = "" if self.tenant is None else f" (tenant {one_line(self.tenant, 200)!r})"
        to_do = f"{self.advice.removesuffix('.')}: {self.command}" if self.command else self.advice
        return one_line(f"{self.title}{whose}: {self.cause} {to_do}", 2000)
