import shlex
from collections.abc import Iterable, Sequence

from shoal.config.schema.judging import PLACEHOLDER, OracleConfig

# Names reach a command in variables, so they never become code. This form is right inside double quotes too.
_VALUES = {
    "part": '${SHOAL_PART+"$SHOAL_PART"}',
    "out": '${SHOAL_OUT+"$SHOAL_OUT"}',
    "outs": '${SHOAL_OUTS+"${SHOAL_OUTS[@]}"}',
}
_FUNCTIONS = r"""
limited() {  # COMMAND ARGUMENT...
  local began=$SECONDS code
  timeout -k 1 "$limit" bash -c "$1" bash "${@:2}" </dev/null && return
  code=$?
  case $code in 124 | 137) ((SECONDS - began >= ${limit%.*})) && echo "It ran past its time limit." ;; esac
  return $code
}
build_parts() {  # COMMAND FOLDER PART...; stops at the first failure, and leaves its position in FOLDER.at
  local command=$1 folder=$2 at=0 part
  for part in "${@:3}"; do
    export SHOAL_PART=$part SHOAL_OUT=$folder/$part.o
    case $part in [-@+]*) SHOAL_PART=./$part ;; esac
    [ -d "${SHOAL_OUT%/*}" ] || mkdir -p "${SHOAL_OUT%/*}"
    echo $((at++)) >"$folder.at"
    limited "$command" >"$folder.log" 2>&1 || { set -- $?; cat "$folder.log"; return "$1"; }
    [ -f "$SHOAL_OUT" ] && [ ! -L "$SHOAL_OUT" ] || { cat "$folder.log"; echo "It wrote no file at {out}."; return 1; }
  done
}
test_mix() {  # COMMAND ORACLE_FOLDER CANDIDATE_FOLDER MIX_FOLDER CHOSEN_PART...
  local outs=() chosen=() part
  for part in "${parts[@]}"; do outs+=("$4/$part.o"); done
  for part in "${@:5}"; do chosen+=("./$part.o"); done
  rm -rf "$4" && cp -R "$2" "$4" || return
  ((${#chosen[@]} == 0)) || (cd "$3" && cp -f --parents "${chosen[@]}" "$4") || return
  chmod -R u+x "$4"
  limited "$1" "${outs[@]}"
}
"""


def built(folder: str, part: str) -> str:
    """What `{out}` stands for."""
    return f"{folder}/{part}.o"


class MixScripts:
    """The bash scripts of oracle bisection. The judge and an agent's recipe use the same ones."""

    def __init__(self, config: OracleConfig, parts: Sequence[str]) -> None:
        self._config = config
        self._head = f"limit={config.timeout:f}\nparts=({shlex.join(parts)}){_FUNCTIONS}"

    def build(self, command: str, folder: str, first: int = 0) -> str:
        """A script that builds the parts from position `first` on."""
        return f'{self._head}build_parts {_word(command)} {shlex.quote(folder)} "${{parts[@]:{first}}}"'

    def test(self, oracle: str, candidate: str, mix: str, chosen: Iterable[str]) -> str:
        return f"{self._head}test_mix {_word(self._config.test)} {shlex.join([oracle, candidate, mix, *chosen])}"

    def recipe(self, chosen: Iterable[str], name: str) -> str:
        """A script with which an agent tries a mix. It keeps the oracle's outputs in a folder called `name`."""
        config = self._config
        lines = [
            "#!/usr/bin/env bash",
            "# Run this in the working folder. The candidate builds the chosen parts, and the oracle the rest.",
            f"chosen=({shlex.join(chosen)})",
            self._head,
            f'top=${{TMPDIR:-/tmp}}/{name}; rm -rf "$top/candidate"',
            *([f"bash -c {shlex.quote(config.build)} || exit"] if config.build else []),
            f'build_parts {_word(config.with_candidate)} "$top/candidate" "${{chosen[@]}}" || exit',
            'if [ ! -e "$top/oracle.done" ]; then',
            f'  build_parts {_word(config.with_oracle)} "$top/oracle" "${{parts[@]}}" && : >"$top/oracle.done" || exit',
            "fi",
            f'test_mix {_word(config.test)} "$top/oracle" "$top/candidate" "$top/mix" "${{chosen[@]}}"',
        ]
        return "\n".join(lines) + "\n"


def _word(command: str) -> str:
    """The user's command as one word. The parts are put aside first, so a function or `set` in it cannot lose them."""
    filled = PLACEHOLDER.sub(lambda found: _VALUES[found[2]], command)
    return shlex.quote(f'SHOAL_OUTS=("$@"); {filled}' if _VALUES["outs"] in filled else filled)
