import posixpath
import re
import shlex

from shoal.core.errors import UsageError
from shoal.core.text import one_line

# Words that name something in the working folder become absolute, and so do the entries of a search path.
_RESOLVE = """program=()
for word; do
  if [[ ${#program[@]} = 0 && $word =~ ^[A-Za-z_][A-Za-z0-9_]*= ]]; then
    if [[ ${word%%=*} = *PATH ]]; then
      IFS=: read -ra entries <<<"${word#*=}"
      joined=
      for entry in "${entries[@]}"; do [[ $entry = /* ]] && joined+=:$entry || joined+=:$PWD/$entry; done
      word=${word%%=*}=${joined#:}
    fi
    export "$word"
    continue
  fi
  if [[ $word != /* && ( $word = */* && -e $word || ${#program[@]} != 0 && -f $word ) ]]; then
    word=$PWD/${word#./}
  fi
  program+=("$word")
done"""
_FIND_MODULE = 'export PYTHONPATH="$PWD${PYTHONPATH:+:$PYTHONPATH}"'
_RUNS_MODULE = re.compile(r"(?:^|[ /])python[\d.]*(?: -\w+)* -m")
_NEEDS_ITS_PROJECT = re.compile(r"(?:\w+=\S* )*(cargo run|go run|npm (?:run|start)|poetry run)\b")
_NAMES_ITS_PROJECT = re.compile(r"PWD|--manifest-path|\.go\b")


class CaseProgram:
    """The command `cases.program`, which is written for the working folder, made to start in a case's own folder."""

    start = '-- "${program[@]}"'
    """What follows `exec` in the case's folder."""

    def __init__(self, command: str) -> None:
        self._words = _words(command)
        plain = " ".join(self._words)
        if (runner := _NEEDS_ITS_PROJECT.match(plain)) and not _NAMES_ITS_PROJECT.search(plain):
            raise UsageError(
                f"cases.program cannot use `{runner[1]}`, which would not find its project from a case's own folder.",
                'Build with cases.build, and name what that makes, as in cases.program = "target/debug/mine".',
            )
        steps = [f"set -- {command.strip()}", _RESOLVE, *([_FIND_MODULE] if _RUNS_MODULE.search(plain) else [])]
        self.prologue = "\n".join(steps)
        """A script for the working folder."""

    def aliases(self, folder: str) -> set[str]:
        """What the program may call itself: the last word of its command that is not an option."""
        word = next((word for word in reversed(self._words) if word and not word.startswith("-")), self._words[0])
        word = word.replace("${PWD}", folder).replace("$PWD", folder)
        return {word, posixpath.join(folder, word.removeprefix("./")), posixpath.basename(word)} - {""}


def _words(command: str) -> list[str]:
    lexer = shlex.shlex(command.strip(), punctuation_chars=True)
    lexer.whitespace_split = True
    try:
        words = shlex.split(command)
        is_simple = "\n" not in command.strip() and not any(set(token) <= set("();<>|&") for token in lexer)
    except ValueError:
        words, is_simple = [], False
    if not words or not is_simple:
        raise UsageError(
            f"cases.program must be one program with its arguments, and {one_line(command)!r} is not.",
            "Each case adds its own arguments and has its own folder. Use cases.build or a script for the rest.",
        )
    return words
