"""Reading the list that `teams.relay.command` prints, and telling it from the command's own failure.

A compiler exits with an error when there is work to do, so the exit code alone says little.
"""

import posixpath
import re
import shlex

from shoal import Crew, UsageError

_MOST_OUTPUT = 1_000_000
_MOST_NAME = 200
_NOT_RUN = 126
"""The lowest exit code which says that the shell could not start the command, or that a signal ended it."""
_STDERR = "\n\x1eshoal: stderr follows\x1e\n"
_STARTS_WITH_PATH = re.compile(r"([^\s:(]+\.\w+)[:(]")
_DIAGNOSTIC = re.compile(r"([^\s:(]+)[:(]\d+(?!\d*:in )")
_COLOUR_OR_BOM = re.compile("\x1b\\[[0-9;]*[mK]|\ufeff")
_SHELL_FAILED = re.compile(r"(\S*/)?(ba|da|z)?sh: .*(not found|syntax error)")
_PROGRAM_FAILED = re.compile(
    r"Traceback \(most recent call last\):|[\w/-]+(\.sh)?: .*(No such file or directory|Permission denied|Is a dir)"
)
_IN_A_COPY = "It runs in the agents' sandbox, on a copy that has only the files that went into the run."


async def printed_lines(crew: Crew, command: str) -> list[tuple[str, str]]:
    """Each line of the list, after the name of its item."""
    apart = f"{{ errors=$( (eval {shlex.quote(command)}) 2>&1 >&3 3>&-); code=$?; }} 3>&1"
    script = f'{apart}; printf %s {shlex.quote(_STDERR)} "$errors"; exit $code'
    ended = await crew.run(f"command/{command}", script, limit=_MOST_OUTPUT)
    if ended.killed:
        raise UsageError(f"teams.relay.command did not run to its end: it {ended.killed}.", _IN_A_COPY)
    if len(ended.output.encode()) > _MOST_OUTPUT:
        raise UsageError(f"teams.relay.command printed over {_MOST_OUTPUT:,} bytes.", "Filter it, as with grep.")
    stdout, _, stderr = ended.output.partition(_STDERR)
    listed, errors = _lines(stdout), _lines(stderr)
    diagnostics = await _about_files(crew, errors)
    failures = [line for line in (*listed, *errors) if _SHELL_FAILED.match(line)]
    failures += [line for line in (*errors, *(listed if ended.code else ())) if _PROGRAM_FAILED.match(line)]
    if failures or ended.code >= _NOT_RUN or (errors and not diagnostics and (ended.code or not listed)):
        cause = _ending(errors or listed) or "it printed nothing"
        what = f"failed with exit code {ended.code}" if ended.code else "gave no sound list"
        raise UsageError(f"teams.relay.command {what}: {cause}", f"{_IN_A_COPY} If stderr holds the list, add 2>&1.")
    if errors and not diagnostics:
        await crew.note("stderr", f"teams.relay.command also printed this on stderr, as no item: {_ending(errors)}")
    named = [(_name(line), line) for line in dict.fromkeys([*listed, *diagnostics])]
    if "\0" in stdout or any("\ufffd" in name for name, _ in named):
        raise UsageError(
            "teams.relay.command printed something other than lines of UTF-8 text.",
            "If its file was saved as UTF-16 or in a Windows encoding, save it as UTF-8, or pipe it through iconv. "
            "Zero bytes, as from `find -print0`, do not end a line.",
        )
    return named


def _lines(text: str) -> list[str]:
    """The lines of `text`, without those that say nothing, such as the `,,,` of a spreadsheet."""
    lines = (line.strip().strip("\x1a") for line in re.split(r"[\r\n]", _COLOUR_OR_BOM.sub("", text)))
    return [line for line in lines if any(map(str.isalnum, line))]


async def _about_files(crew: Crew, errors: list[str]) -> list[str]:
    """The lines of stderr that name a line of one of the repository's files. Compilers report work there."""
    found = [(match[1], line) for line in errors if (match := _DIAGNOSTIC.match(line))]
    files = set(await crew.editable_files()) if found else set()
    return [line for path, line in found if posixpath.normpath(path) in files]


def _name(line: str) -> str:
    return found[1] if (found := _STARTS_WITH_PATH.match(line)) else line[:_MOST_NAME]


def _ending(lines: list[str]) -> str:
    return " ".join(lines[-5:])[-500:]
