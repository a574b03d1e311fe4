"""Telling when a person has asked for a rule to be kept, and which command a rule forbids.

A word such as "never" is usually about the task at hand. So a rule needs both: words that ask for it to last, and
words that say what to do.
"""

import re

from coldboot.base import lazy

LONGEST_RULE = 500
_LONGEST_PROMPT = 4000  # a longer one is pasted, and its words may be anyone's
_NOT_THEIR_WORDS = lazy.regex(r"(?ms)^\s*```.*?(?:^\s*```|\Z)|^\s*>[^\n]*$")
_SENTENCE = lazy.regex(r"\S.*?(?:[.!?]+(?=\s)|$)", re.MULTILINE)
_LEAD = r"^\W*(?:(?:please|pls|and|also|ok|okay|so|but|oh|btw|now|just|always|can you|could you)\W+)*"
_LASTING = (
    r"(?:from now on|from here on|going forward|in (?:the )?future|for (?:the future|next time)|for good|forever)"
)
_KEEP_THAT = rf"remember(?: (?:that|this|it)(?: rule)?)?(?:\W+(?:please|ok|okay|{_LASTING}))*\W*$"
_ALONE = lazy.regex(_LEAD + _KEEP_THAT, re.IGNORECASE)
_AT_THE_END = lazy.regex(r"[,;\u2013\u2014-] *(?:and |so |please )*" + _KEEP_THAT, re.IGNORECASE)
_REMEMBER = lazy.regex(_LEAD + r"remember\b(?! (?:when|what|why|how|where|who|which|if|whether)\b)", re.IGNORECASE)
_FROM_NOW_ON = lazy.regex(
    r"\bfrom (?:now|here) on\b"
    r"|^\W*(?:going forward|in (?:the )?future)\b(?=.*\b(?:always|never|don.?t|do not|please)\b)",
    re.IGNORECASE,
)
_STANDING = r"\b(?:always|never|every|whenever|any ?time|no longer|in this (?:repo|project|codebase)\w*|here)\b"
_IS_STANDING = lazy.regex(rf"{_STANDING}|\b(?:we|i) (?:only |don.?t |do not )?(?:use|prefer)\b|\brule\b", re.IGNORECASE)
_DIRECTS = lazy.regex(
    rf"{_IS_STANDING.pattern}|\b(?:don.?t|do not|must|should|only|prefer|use|avoid|instead|(?:before|after) \w+ing)\b"
    r"|(?:^|[,:]) *(?:no|not)\b",
    re.IGNORECASE,
)
_FOR_NOW = lazy.regex(
    r"(?i)\b(?:for now|this time|today|(?:in|for) this (?:session|conversation|chat|task|pr|branch|file|function))\b"
)
_QUOTED = lazy.regex(r'"[^"\n]*"|`[^`\n]*`|\u201c[^\u201d\n]*\u201d')


def rules_in(prompt: str) -> list[str]:
    """A person's own words for each rule that they ask to have kept."""
    if len(prompt) > _LONGEST_PROMPT or not re.search("(?i)remember|from (?:now|here) on|forward|future", prompt):
        return []
    sentences, found = [each.strip() for each in _SENTENCE.findall(_NOT_THEIR_WORDS.sub("", prompt))], []
    for place, sentence in enumerate(sentences):
        own, rule = _QUOTED.sub("X", sentence), ""
        if _ALONE.match(own):
            is_ahead = sentence.endswith(":") or not place
            beside = sentences[place + 1 : place + 2] if is_ahead else sentences[place - 1 : place]
            rule = next((each for each in beside if _DIRECTS.search(each)), "")
            if rule and place > 1 and not is_ahead and _IS_STANDING.search(sentences[place - 2]):
                rule = f"{sentences[place - 2]} {rule}"
        elif _AT_THE_END.search(own) or _REMEMBER.match(own):
            rule = sentence if _DIRECTS.search(own) else ""
        elif _FROM_NOW_ON.search(own):
            rule = sentence
        is_question = rule.endswith("?") and not re.match(r"(?i)\W*(?:can|could) you", rule)
        if rule and not is_question and not _FOR_NOW.search(rule) and len(rule) <= LONGEST_RULE:
            found.append(rule)
    return list(dict.fromkeys(found))


def lasting_sentences(prompt: str) -> list[str]:
    """A person's own statements, but for those that are only about the task at hand."""
    sentences = _SENTENCE.findall(_NOT_THEIR_WORDS.sub("", prompt)) if len(prompt) <= _LONGEST_PROMPT else []
    return [each for each in sentences if not _FOR_NOW.search(each) and not re.search(r"(?i)\?$|\byet\b", each)]


_FORBIDS = lazy.regex(
    r"(?i)\b(?:never|don.?t|do not|no more|avoid|stop|instead of|rather than|not)\s+(?:ever\s+)?"
    r"(?:(?:use|using|run|running|call|calling)\s+)?"
    r"(?:`([^`\n]+)`|(?<=use |run |ing |all )([a-z][\w.-]*\w(?: +-[\w-]+)*))"
)


def forbidden_command(rule: str) -> str | None:
    """The command that a rule plainly forbids: one in backticks, or the word after "never use" or the like."""
    found = _FORBIDS.search(rule)
    return (found[1] or found[2]).strip() if found else None
