"""Outside agent programs, such as Claude Code: `agent` runs one in a role, and `gateway` carries its model calls.

A program is added as a module in `drivers` that fills in a `Driver`, with its name in `KNOWN` (`drivers/program.py`)
and in `KNOWN_PROGRAMS` (`config/schema/programs.py`). One of the kind `acp` or `command` needs only a config.
"""
