"""Run the package `engine` with no way to another database engine. Start it as `python3 -I -S -B launch.py`."""

import runpy
import sys
from pathlib import Path


def make_guard(project):
    modules = {"sqlite3", "_sqlite3", "_ctypes", "_tkinter", "_posixsubprocess", "_xxsubinterpreters", "_interpreters"}
    events = ("sqlite3.", "ctypes.", "subprocess.", "socket.", "os.system", "os.exec", "os.fork", "os.posix_spawn")
    libraries = [Path(entry).resolve() for entry in sys.path if entry != project]

    def guard(event, arguments):
        if event == "import":
            # Python gives a file only for a compiled module.
            name, compiled = arguments[:2]
            foreign = compiled and Path(compiled).resolve().parent not in libraries
            if foreign or name.rpartition(".")[2] in modules:
                raise PermissionError(f"the engine may not import {name}; see SPEC.md")
        elif event.startswith(events):
            raise PermissionError(f"the engine may not use {event}; see SPEC.md")

    return guard


if __name__ == "__main__":
    sys.path.append(str(Path(__file__).resolve().parent))
    sys.addaudithook(make_guard(sys.path[-1]))
    runpy.run_module("engine", run_name="__main__")
