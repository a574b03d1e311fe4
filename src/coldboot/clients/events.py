"""What a hook is told and what it answers, in words that are the same for every client."""

from enum import Enum, StrEnum, auto

from coldboot.base.light_typing import Any, NamedTuple

Json = dict[str, Any]


class ActionKind(StrEnum):
    SHELL = "shell"
    WRITE = "write"
    READ = "read"
    PROMPT = "prompt"
    OUTPUT = "output"
    COMMIT = "commit"
    TEXT = "text"  # what a program is about to pass on
    OTHER = "other"  # a call of an unknown tool. Its text is all of the arguments, one a line


class ToolCall:
    """A tool's name and arguments, as the client gave them. All of the call's actions share it."""

    def __init__(self, name: str, arguments: object) -> None:
        self.name = name
        self.arguments = arguments
        self.decisions: dict[object, Any] = {}  # the guards keep these two here
        self.deadline: float | None = None


class Action(NamedTuple):
    """Something that an agent is about to do or to be shown, for the guards to judge."""

    kind: ActionKind
    cwd: str  # absolute
    text: str = ""  # the command, the prompt, the output, or the text that a write or a commit adds
    paths: tuple[str, ...] = ()  # absolute, or relative to cwd
    is_powershell: bool = False  # otherwise a command is bash
    call: ToolCall | None = None  # that it is a part of, before that is made


class EventKind(Enum):
    START = auto()
    PROMPT = auto()
    NOTICE = auto()  # it comes as a prompt, but no person wrote it
    MODEL_REQUEST = auto()
    TOOL_CALL = auto()
    TOOL_RESULT = auto()
    STOP = auto()
    END = auto()
    COMPACTED = auto()
    SUB_AGENT_START = auto()
    SUB_AGENT_REPORT = auto()
    UNUSED = auto()


class Event(NamedTuple):
    """One call of a hook."""

    kind: EventKind
    name: str  # the client's word for it
    conversation: str
    cwd: str
    payload: Json  # as it came. Only its client reads this
    agent: str = ""  # the sub-agent in which it happened, if any
    actions: tuple[Action, ...] = ()
    prompt: str = ""  # at a stop, the one that is being answered, if the client says
    last_message: str = ""  # at a stop
    is_after_compaction: bool = False  # at a start


class McpCall:
    """A call of a tool of coldboot's own MCP server."""

    def __init__(self, tool: str, arguments: object, id: str) -> None:
        self.tool = tool
        self.arguments = arguments
        self.id = id  # the client's, or empty


class BackgroundTask:
    """Something that a client is still running at a stop."""

    def __init__(self, id: str, *, may_never_end: bool) -> None:
        self.id = id
        self.may_never_end = may_never_end  # such as a development server


class Answer(NamedTuple):
    """A hook's answer. The empty one allows the event."""

    refusal: str = ""  # why a prompt, a tool call, its output or a stop is not let through
    context: str = ""  # for the model
    notices: tuple[str, ...] = ()  # for the user

    def with_notices(self, *notices: str) -> "Answer":
        """A notice that is part of another is said only there."""
        told = dict.fromkeys(filter(None, (*self.notices, *notices)))
        return self._replace(notices=tuple(each for each in told if sum(each in other for other in told) == 1))
