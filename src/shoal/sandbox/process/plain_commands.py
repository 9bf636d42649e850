"""Telling the scripts that only handle files from those that may run the project's code."""

import re
import shlex

_PLAIN = re.compile(
    r":|\[|basename|cat|cd|chmod|cmp|cp|cut|diff|dirname|du|echo|false|file|find|grep|head|ls|mkdir|mv|nl|printf|pwd"
    r"|readlink|realpath|rg|rm|rmdir|sed|sort|stat|tail|tee|test|touch|tr|tree|true|uniq|wc|which"
)
_PLAIN_GIT = re.compile(r"add|blame|branch|diff|grep|log|ls-files|mv|reset|restore|rev-parse|rm|show|status")
_RUNS_MORE = re.compile(r"[$`]|[<>]\(|<<|/dev/(tcp|udp)/|-exec|-ok\b|--pre\b")
_SINGLE_QUOTED = re.compile(r"""\\.|"(?:[^"\\]|\\.)*"|('[^']*')""", re.DOTALL)
_LONGEST = 10_000


def only_handles_files(script: str) -> bool:
    """Whether `script` runs only programs that handle files. False whenever there is doubt."""
    if len(script) > _LONGEST or _RUNS_MORE.search(_SINGLE_QUOTED.sub(_without_expansions, script)):
        return False
    lexer = shlex.shlex(script, posix=True, punctuation_chars=";&|()<>\n")
    lexer.whitespace, lexer.whitespace_split, lexer.commenters = " \t", True, ""
    commands: list[list[str]] = [[]]
    try:
        for word in lexer:
            if word and not word.strip(";&|()<>\n") and not re.fullmatch(r"&?>>?|[<>]&?", word):
                commands.append([])
            else:
                commands[-1].append(word)
    except ValueError:
        return False
    return all(map(_is_plain, filter(None, commands)))


def _without_expansions(found: re.Match[str]) -> str:
    return re.sub(r"[$`<]", "", found[0]) if found[1] else found[0]


def _is_plain(words: list[str]) -> bool:
    if words[0] == "git":
        return len(words) > 1 and bool(_PLAIN_GIT.fullmatch(words[1]))
    return bool(_PLAIN.fullmatch(words[0]))
