"""One real `shoal run`, whose scripted agent applies a patch and finishes."""

import base64
import gzip
import json
import re
import shutil
from dataclasses import dataclass, field
from pathlib import Path

import shoal
from benchmarks.replay.checkout import Checkout, execute
from benchmarks.replay.history import Commit
from tests.support.project import SHOAL, bash, together
from tests.support.server import KEY, Answer, ModelServer, Turn, call

# Linux takes at most 128 KiB in one argument.
_CHUNK = 60_000
_APPLIED = "The patch is applied."
# A later round may start from files that hold the change already. Inside a repository, git would compare
# the patch for Git LFS with pointers.
_APPLY = f"""apply() {{
    base64 -d /tmp/$1.b64 | gunzip > /tmp/$1.patch; rm /tmp/$1.b64
    [ ! -s /tmp/$1.patch ] || git apply $2 --whitespace=nowarn /tmp/$1.patch || git apply -R --check /tmp/$1.patch
}}
git update-index -q --refresh
apply change --index && GIT_DIR=/none apply lfs && echo '{_APPLIED}'"""
_FOUND = re.compile(r"The check is the project's own test command: (.*)\. To change that")
# The context and the price are such that no size of patch ends a run.
_CONFIG = """\
[roles]
default = "scripted"

[models.scripted]
id = "openai:scripted"
base_url = "{url}"
api_key_env = "TEST_KEY"
price = {{ input = 0.001, output = 0.001 }}
context = 100_000_000
"""
_CHECKS_IN_A_RUN = 12


@dataclass
class Agent:
    patch: bytes
    lfs_patch: bytes
    was_called: bool = False
    was_asked: bool = False
    objections: list[str] = field(default_factory=list)

    def __call__(self, turn: Turn) -> Answer:
        self.was_called = True
        if turn.step == 0:
            return together([*_upload("change", self.patch), *_upload("lfs", self.lfs_patch), bash(_APPLY)])
        if (turn.step > 1 or _APPLIED not in turn.last) and turn.last not in self.objections:
            self.objections.append(turn.last)
        finishes = {made.id for message in turn.messages for made in message.calls if made.name == "finish"}
        if any(message.call_id in finishes and "changed_tests" in message.text for message in turn.messages):
            self.was_asked = True
            return call("finish", summary="Made the change.", changed_tests="The goal changes what these tests expect.")
        return call("finish", summary="Made the change.")


def _upload(name: str, patch: bytes) -> list[Answer]:
    packed = base64.b64encode(gzip.compress(patch)).decode()
    return [bash(f"echo {packed[at : at + _CHUNK]} >> /tmp/{name}.b64") for at in range(0, len(packed), _CHUNK)]


@dataclass(frozen=True)
class Result:
    status: str
    """It is Shoal's own, `stopped` if Shoal refused before it called the model, or `no_result` if it printed none."""
    found_check: str | None
    """The test command that Shoal says it found."""
    delivered: bool
    differing_paths: tuple[str, ...]
    was_asked: bool
    reason: str
    objections: list[str]
    seconds: float


def run(checkout: Checkout, commit: Commit, tree: str) -> Result:
    """Starts from the parent of `commit`, with its message as the goal. The agent's work is to be `tree`."""
    checkout.move_to(commit.parent)
    agent, state = Agent(*checkout.patches(commit.parent, tree)), checkout.folder / "state"
    shutil.rmtree(state, ignore_errors=True)
    state.mkdir()
    (state / "goal").write_text(commit.message, "utf-8")
    own = {"SHOAL_HOME": str(state), "TEST_KEY": KEY, "PYTHONPATH": str(Path(shoal.__file__).parents[1])}
    command = [*SHOAL, "run", "--repo", str(checkout.root), "--goal-file", "goal", "--json"]
    if check := checkout.project.check:
        command += ["--check", check]
    environment = checkout.environment(activated=False) | own
    with ModelServer(agent) as server:
        (state / "config.toml").write_text(_CONFIG.format(url=server.base_url("chat")))
        # Python imports from the folder that it starts in, so that folder must not be the project's.
        ended = execute(command, state, environment, _CHECKS_IN_A_RUN * checkout.project.timeout)
    try:
        report = json.loads(ended.output)
    except ValueError:
        report = {}
    if keep := checkout.project.keep:
        (state / "output").write_text(ended.errors + ended.output, "utf-8")
        kept = keep / f"{checkout.root.name}-{commit.id[:8]}-{tree[:8]}"
        shutil.rmtree(kept, ignore_errors=True)
        shutil.move(state, kept)
    branch = report.get("branch")
    got = checkout.tree(branch or commit.parent)
    is_stopped, found = ended.code == 2 and not agent.was_called, _FOUND.search(ended.errors)
    return Result(
        status="stopped" if is_stopped else report.get("status") or "no_result",
        found_check=found[1] if found else None,
        delivered=got == tree,
        differing_paths=checkout.changed(got, tree)[:10],
        was_asked=agent.was_asked,
        reason=report.get("reason") or ended.ending,
        objections=[text[:1500] for text in [*agent.objections, *server.rejections][:3]],
        seconds=ended.seconds,
    )
