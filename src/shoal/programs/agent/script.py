"""The shell script that starts a program, and the files that it needs.

Bash itself makes the connections to Shoal, so the sandbox needs no other tool. The ports are known only in there.
"""

import shlex
from collections.abc import Mapping

from shoal.programs.drivers.base import GATEWAY, Launch
from shoal.programs.drivers.program import Program

GATEWAY_PORT, CONTROL_PORT = "SHOAL_GATEWAY", "SHOAL_CONTROL"
TALK, TOOLS, END = "talk", "tools", "end"
"""What a connection to the control port is for. Its first line is this, the launch's key and the working folder."""
_PROMPT = "\0prompt\0"
_CONTROL = "\0control\0"


def tools_command(folder: str) -> list[str]:
    return ["bash", f"{folder}/tools.sh"]


def prompt_file(launch: Launch) -> str:
    return f"{launch.folder}/prompt.txt"


def starting_script(program: Program, launch: Launch, login: Mapping[str, str]) -> str:
    environment, prompt = program.driver.environment(launch), shlex.quote(prompt_file(launch))
    bridge = f"{_connect(TOOLS, launch)}\ntrap 'kill $(jobs -p) 2>&-' EXIT\ncat <&0 >&3 & cat <&3 & wait -n\n"
    lines = [f"control=${{{CONTROL_PORT}##*:}}; gateway=${GATEWAY_PORT}; unset {CONTROL_PORT} {GATEWAY_PORT}"]
    for path, text in {**environment.files, tools_command(launch.folder)[1]: bridge}.items():
        lines.append(f"mkdir -p {shlex.quote(path.rpartition('/')[0])} && printf %s {_word(text)} >{shlex.quote(path)}")
    variables = {"HOME": launch.home, **environment.env, **login, **program.env}
    lines += [f"export {_word(f'{name}={value}')}" for name, value in variables.items()]
    words = " ".join(map(_word, program.words(launch, _PROMPT, prompt_file(launch))))
    stdin = {"prompt": prompt, "nothing": "/dev/null", "talk": "<(exec cat <&3); feeder=$!"}[program.driver.stdin]
    return "\n".join(
        [
            *lines,
            f'mkdir -p "$HOME"; prompt=$(<{prompt})',
            _connect(TALK, launch).replace(_CONTROL, "$control"),
            f"exec 5< {stdin}",
            # Through a pipe, to which every runtime writes all its output before it exits. Not in a pipeline, which
            # a process that the program leaves behind would hold open.
            "exec 4> >(exec cat >&3); copier=$!",
            f"{words} <&5 >&4 3>&- 4>&- 5>&-; code=$?",
            "exec 3>&- 4>&-; for _ in {1..100}; do kill -0 $copier 2>&- || break; sleep 0.02; done",
            "kill $copier $feeder 2>&-",
            # The sandbox's ports close with it, so it stays until Shoal has read the last line.
            _connect(END, launch).replace(_CONTROL, "$control"),
            "read -t 60 -u 3",
            "exit $code",
        ]
    )


def _connect(purpose: str, launch: Launch) -> str:
    return f'exec 3<>/dev/tcp/127.0.0.1/{_CONTROL} && echo {purpose} {launch.key} "$PWD" >&3 || exit 125'


def _word(text: str) -> str:
    """A shell word that is quoted, but for the few values that only the sandbox has."""
    quoted = "'" + text.replace("'", "'\\''") + "'"
    for marker, variable in ((GATEWAY, "gateway"), (_CONTROL, "control"), (_PROMPT, "prompt")):
        quoted = quoted.replace(marker, f"'\"${variable}\"'")
    return quoted
