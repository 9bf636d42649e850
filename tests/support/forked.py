"""The `shoal` command in a process of its own, forked from a server that has already done the seconds of imports."""

import multiprocessing
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor, wait

IMPORTED = [
    *(f"shoal.cli.commands.{name}" for name in ("run", "status", "steer", "clean")),
    *(f"shoal.models.providers.{name}" for name in ("adapter", "openai")),
    "openai.resources.chat",
]


class Forked:
    """As much of `subprocess.Popen` as tests use, with no input, and text pipes for the output."""

    def __init__(self, arguments, cwd, env):
        context = multiprocessing.get_context("forkserver")
        context.set_forkserver_preload(IMPORTED)
        self.args = [os.fspath(argument) for argument in arguments]
        (out, out_end), (err, err_end) = context.Pipe(duplex=False), context.Pipe(duplex=False)
        with out, out_end, err, err_end:
            self._process = context.Process(target=_become_shoal, args=(self.args, cwd, dict(env), out_end, err_end))
            self._process.start()
            self.stdout, self.stderr = (os.fdopen(os.dup(pipe.fileno()), encoding="utf-8") for pipe in (out, err))
        self.pid = self._process.pid
        self._readers = ThreadPoolExecutor(2)
        self._outputs = None

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.wait()
        self._readers.shutdown()
        self.stdout.close()
        self.stderr.close()

    @property
    def returncode(self):
        return self._process.exitcode

    def poll(self):
        return self.returncode

    def wait(self, timeout=None):
        self._process.join(timeout)
        if self.returncode is None:
            raise subprocess.TimeoutExpired(self.args, timeout)
        return self.returncode

    def communicate(self, timeout=None):
        self._outputs = self._outputs or [self._readers.submit(pipe.read) for pipe in (self.stdout, self.stderr)]
        if wait(self._outputs, timeout).not_done:
            raise subprocess.TimeoutExpired(self.args, timeout)
        self.wait(timeout)
        return tuple(output.result() for output in self._outputs)

    def send_signal(self, number):
        if self.returncode is None:
            os.kill(self.pid, number)

    def terminate(self):
        self._process.terminate()

    def kill(self):
        self._process.kill()


def _become_shoal(arguments, cwd, env, out, err):
    for number, pipe in ((1, out), (2, err)):
        with pipe:
            os.dup2(pipe.fileno(), number)
    sys.stdout = sys.__stdout__ = os.fdopen(1, "w", encoding="utf-8", closefd=False)
    sys.stderr = sys.__stderr__ = os.fdopen(2, "w", 1, "utf-8", "backslashreplace", closefd=False)
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(env)
    sys.argv = ["shoal", *arguments]
    from shoal.cli import main

    main()
