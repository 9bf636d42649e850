"""Judging a new task as a study will: stubbed, and with the original files put back."""

import tempfile
from collections.abc import Mapping
from contextlib import AsyncExitStack
from pathlib import Path

from shoal.config.schema.run import Config
from shoal.core.folders import shoal_home
from shoal.core.verdict import Verdict
from shoal.core.work import Entry
from shoal.git.store import Store
from shoal.journal.writer import Journal
from shoal.judge.building import build_judge
from shoal.judge.protection.protected_files import Protection
from shoal.lab.commit0.source import Files, write_files
from shoal.lab.task import commit_folder
from shoal.run.start.snapshot import take_start
from shoal.sandbox.mounts.paths import remove_tree
from shoal.workspace.factory import WorkspaceFactory


async def judge_task(
    config: Config, stubbed: Files, originals: Files, environ: Mapping[str, str]
) -> tuple[Verdict, Verdict, Verdict]:
    """The verdict on the stubs, and two on the original."""
    home = shoal_home(environ)
    home.mkdir(parents=True, exist_ok=True)
    async with AsyncExitStack() as closing:
        # The original passes through here, so it is under the home, which no sandbox shows.
        folder = Path(tempfile.mkdtemp(prefix="judging-", dir=home))
        closing.callback(remove_tree, folder)
        repo, state = folder / "repo", folder / "state"
        state.mkdir()
        write_files(stubbed, repo)
        commit_folder(repo)
        start = take_start(repo, state, state / "trunk.git", config, "HEAD").start
        journal = Journal(state / "journal.db")
        closing.push_async_callback(journal.close)
        store = Store(state / "trunk.git", journal)
        closing.push_async_callback(store.close)
        workspace_factory = WorkspaceFactory(repo, "", state, environ, lambda *_: [state], store=store)
        closing.push_async_callback(workspace_factory.close)
        tree = store.tree(start)
        protection = Protection(config, store, tree, "")
        workspaces = workspace_factory.workspaces(config, ())
        judge = build_judge(config, journal, store, workspaces, protection, start)
        entries = {path: entry for path in originals if (entry := tree.file(str(path)))}
        restored = tree.edit(
            {str(path): Entry(entry.mode, store.save(originals[path].data)) for path, entry in entries.items()}
        )
        return await judge.baseline(), await judge.verdict(restored), await judge.verdict(restored, again=True)
