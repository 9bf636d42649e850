"""Finding a local model's files.

The hub's client downloads in threads that cannot be stopped, so it runs in a child process, which can.
"""

import asyncio
import json
import logging
import os
import signal
import sys
import threading
from pathlib import Path

from shoal.core.errors import UsageError
from shoal.core.text import one_line

_WANTED = ("*.safetensors", "*.json", "*.jinja", "*.model", "merges.txt", "vocab.txt")
# Subfolders and "consolidated" files hold the same weights again, for other runtimes.
_UNWANTED = ("*/*", "consolidated*")


async def model_folder(name: str) -> Path:
    """`name` itself if it is a folder, else the hub's cached copy, downloaded first if need be."""
    folder = os.path.expanduser(name)
    if os.path.isdir(folder):
        return Path(folder)
    if not name or name.startswith(("/", ".", "~")):
        raise UsageError(f"There is no model folder at {name!r}.", "Give a folder or a Hugging Face name.")
    # -P keeps the current folder, which is an untrusted repository, off the child's import path.
    child = await asyncio.create_subprocess_exec(
        sys.executable, "-P", "-m", __name__, name, stdin=asyncio.subprocess.PIPE, stdout=asyncio.subprocess.PIPE
    )
    assert child.stdin and child.stdout
    try:
        output = await child.stdout.read()
    finally:
        child.stdin.close()
        await child.wait()
    if not output:
        raise UsageError(f"The download of {name} ended early, with status {child.returncode}.", "Try again.")
    answer = json.loads(output)
    if "folder" not in answer:
        raise UsageError(answer["message"], answer["hint"])
    return Path(answer["folder"])


def _download(name: str) -> str:
    from huggingface_hub import errors, snapshot_download

    logging.getLogger("huggingface_hub").setLevel(logging.CRITICAL)
    try:
        return snapshot_download(name, allow_patterns=list(_WANTED), ignore_patterns=list(_UNWANTED))
    except errors.GatedRepoError as error:
        raise UsageError(f"The model {name} is gated.", "Accept its terms on Hugging Face and set HF_TOKEN.") from error
    except (errors.RepositoryNotFoundError, errors.HFValidationError) as error:
        raise UsageError(
            f"{name!r} is neither a folder nor a model on Hugging Face.",
            "Check the spelling; a private model needs HF_TOKEN.",
        ) from error
    except Exception as error:
        cause = one_line(str(error.__cause__ or error), 200).rstrip(".")
        raise UsageError(
            f"The model {name} could not be downloaded: {cause}.",
            "Check its name, the network and the free disk space, or give a folder that holds the model.",
        ) from error


def _exit_when_input_closes() -> None:
    """The parent closes the pipe to cancel, and so does its death."""
    os.read(0, 1)
    os._exit(1)


def _main(name: str) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # What Ctrl-C means is for the parent to decide.
    threading.Thread(target=_exit_when_input_closes, daemon=True).start()
    try:
        answer = {"folder": _download(name)}
    except UsageError as error:
        answer = {"message": error.message, "hint": error.hint}
    json.dump(answer, sys.stdout)


if __name__ == "__main__":
    _main(sys.argv[1])
