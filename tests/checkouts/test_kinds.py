"""Every kind of repository that git can make, and every setting that bears on reading or writing one."""

import json
import os
import subprocess
from pathlib import Path

import pytest

from shoal.core.errors import UsageError
from shoal.core.folders import shoal_home
from tests.support.project import Project, bash, steps
from tests.support.toolchains import require

ORIGIN = """
git init -q -b main ../origin; cd ../origin; git config uploadpack.allowFilter true; mkdir far near
for n in 1 2 3; do echo $n | tee far/file near/file > file; git add .; git commit -qm $n; git tag -am v v$n; done
git tag -d v3; git switch -qc future; git commit -q --allow-empty -m future; git tag v9; git switch -q main
"""
URL = '"file://$(cd ../origin; pwd)"'
CLONE = "git clone -q ../origin ."
SETTINGS = """
safe.bareRepository=explicit feature.experimental=true feature.manyFiles=true init.defaultRefFormat=reftable
init.defaultObjectFormat=sha256 init.defaultSubmodulePathConfig=true init.defaultBranch=other transfer.fsckObjects=true
protocol.allow=never protocol.file.allow=never protocol.version=0 transfer.hideRefs=refs
uploadpack.packObjectsHook=false
core.untrackedCache=true core.sharedRepository=group core.abbrev=20 core.quotePath=true
color.ui=always status.showUntrackedFiles=no status.branch=true diff.external=false diff.noprefix=true
log.showSignature=true i18n.commitEncoding=latin1 fetch.prune=true fetch.pruneTags=true submodule.recurse=true
pack.packSizeLimit=1m pack.indexVersion=1 gc.auto=1 url.nowhere:.insteadOf=/ index.skipHash=true
"""
BAD_COMMIT = r"""
printf 'tree %s\nparent %s\nauthor nobody 1 +0\ncommitter nobody 1 +0\n\nOld\n' $(git rev-parse HEAD^{tree} HEAD) |
git hash-object --literally -wt commit --stdin | xargs git update-ref HEAD
"""
KINDS = {
    "settings": f"{CLONE}; for s in {' '.join(SETTINGS.split())}; do git config --global ${{s%%=*}} ${{s#*=}}; done",
    "blobless and sparse": f"git clone -q --filter=blob:none --sparse {URL} .; git sparse-checkout set near",
    "linked worktree": 'git clone -q --bare ../origin ../bare; git -C ../bare worktree add -q "$PWD" main',
}
MORE_KINDS = {
    "shallow": f"git clone -q --depth=2 {URL} .",
    "treeless": f"git clone -q --filter=tree:0 {URL} .",
    "sparse index": f"{CLONE}; git sparse-checkout set --sparse-index near",
    "separate git folder": "git clone -q --separate-git-dir ../apart ../origin .",
    "alternates": "git clone -q --shared ../origin .",
    "detached": f"{CLONE}; git switch -q --detach",
    "submodule": "git init -q ../top; git -C ../top -c protocol.file.allow=always submodule add -q ../origin sub; "
    'echo "gitdir: ../top/.git/modules/sub" > .git; git config core.worktree "$PWD"; git reset -q --hard',
    "replaced": f"{CLONE}; git replace --graft HEAD~",
    "grafts": f"{CLONE}; git rev-parse HEAD~ > .git/info/grafts",
    "maintained": f"{CLONE}; git repack -adbq --write-midx; git commit-graph write --reachable; git pack-refs --all",
    "split index": f"{CLONE}; git update-index --split-index --index-version 4",
    "malformed history": f"{CLONE}; git config --global transfer.fsckObjects true; {BAD_COMMIT}",
}
NEW_KINDS = {
    "reftable": "git config --global init.defaultRefFormat reftable; " + CLONE,
    "experimental": "git config --global feature.experimental true; " + CLONE,
    "relative worktree": 'git clone -q ../origin ../a; git -C ../a worktree add -q --relative-paths -b b "$PWD"',
    "incremental index of packs": f"{CLONE}; git repack -dq; git multi-pack-index write --incremental",
}
WORK = steps(bash("git describe > described; git tag > tagged; cat far/file >> near/file; git status -s"))


@pytest.fixture(params=["system", pytest.param("new", marks=pytest.mark.toolchain)])
def any_git(request, monkeypatch):
    if request.param == "new":
        require_new_git(monkeypatch)


def require_new_git(monkeypatch):
    version = subprocess.check_output([require(monkeypatch, "git"), "--version"], text=True).split()[2]
    if tuple(map(int, version.split(".")[:2])) < (2, 56):
        pytest.skip("git is not installed in a new version: run make test-toolchains")


def work_and_take(project, shell, setup):
    shell(ORIGIN)
    shell(setup)
    described = shell("git describe --abbrev=7")
    project.put({"near/draft": "draft\n"})
    run = project.run(worker=WORK, include=["near/draft"], check={"command": "git describe && test -f described"})

    assert (run.status, run.file("near/file"), run.file("near/draft")) == ("passed", "3\n3\n", "draft\n")
    assert run.file("described").startswith(f"v2-{int(described.split('-')[1]) + 1}-g")
    assert "v9" not in run.file("tagged")
    return run


def test_a_check_can_compare_with_a_remote_branch_and_sees_none_of_its_later_work(project, shell):
    shell(ORIGIN)
    shell(f"{CLONE}; git remote set-head origin future; git reset -q --hard HEAD~; git commit -q --allow-empty -m own")
    shell("git update-ref refs/remotes/unrelated/main $(git commit-tree -m apart HEAD^{tree})")
    listing = "git for-each-ref --format='%(refname:lstrip=2) %(subject)' refs/remotes > seen"

    run = project.run(worker=steps(bash(listing)), check={"command": "git diff --stat origin/main...HEAD"})

    assert (run.status, run.file("seen")) == ("passed", "origin/HEAD 2\norigin/future 2\norigin/main 2\n")


@pytest.mark.parametrize("kind", KINDS)
def test_a_run_works_and_its_result_can_be_taken(project, shell, kind):
    shell(work_and_take(project, shell, KINDS[kind]).report["take"])

    assert shell("cat near/file; git status --porcelain --no-branch") == "3\n3"


@pytest.mark.parametrize(
    ("version", "kind"),
    [
        *(pytest.param("system", kind, marks=pytest.mark.thorough) for kind in KINDS | MORE_KINDS),
        *(pytest.param("new", kind, marks=pytest.mark.toolchain) for kind in KINDS | MORE_KINDS | NEW_KINDS),
    ],
)
def test_the_result_can_be_reviewed_continued_and_merged(project, shell, monkeypatch, version, kind):
    if version == "new":
        require_new_git(monkeypatch)
    work_and_take(project, shell, (KINDS | MORE_KINDS | NEW_KINDS)[kind])
    shell("rm near/draft; echo later > file; git commit -qam Later")
    with project.serving(worker=steps(bash("echo more > near/more"))) as server:
        assert "near/file" in project.command("diff").stdout
        continued = project.command("continue", "More", "--config", project.config_file(server))
        assert continued.returncode == 0, continued.stderr
        merged = project.command("merge", "--onto", "HEAD", "--squash", "--json")
        assert merged.returncode == 0, merged.stderr
    shell(json.loads(merged.stdout)["take"])

    assert shell("cat file near/file near/more; git status --porcelain --no-branch") == "later\n3\n3\nmore"
    assert shell("git rev-list --objects --missing=allow-promisor HEAD")


def test_no_hook_monitor_or_template_of_the_users_runs(project, shell, any_git, tmp_path):
    project.commit({"a": ""}).put({"draft": ""})
    hook = Project(tmp_path / "template").put({"hooks/any": f"#!/bin/sh\ntouch {tmp_path}/ran\nexit 1\n"}).root
    shell(
        f"""chmod +x {hook}/hooks/any
        for event in reference-transaction post-index-change pre-auto-gc; do
            ln -s any {hook}/hooks/$event; git config --global --add hook.mine.event $event
        done
        git config --global hook.mine.command {hook}/hooks/any; git config --global core.fsmonitor {hook}/hooks/any
        git config --global core.hooksPath {hook}/hooks; git config --global init.templateDir {hook}"""
    )
    run = project.run(worker=steps(bash("touch b")), include=["draft"])

    assert (run.status, (tmp_path / "ran").exists()) == ("finished", False)


def test_variables_that_point_git_elsewhere_are_not_followed(project, any_git, monkeypatch, tmp_path):
    project.commit({"a": ""}).put({"draft": "", ".gitignore": "b\n"})
    places = "DIR WORK_TREE INDEX_FILE OBJECT_DIRECTORY COMMON_DIR SHALLOW_FILE QUARANTINE_PATH NAMESPACE CONFIG"
    others = {"DEFAULT_HASH": "sha256", "DEFAULT_REF_FORMAT": "reftable", "ALLOW_PROTOCOL": "https", "TRACE": "1"}
    with monkeypatch.context() as patch:
        for name, value in (dict.fromkeys(places.split(), f"{tmp_path}/none") | others).items():
            patch.setenv(f"GIT_{name}", value)
        patch.setenv("GIT_ICASE_PATHSPECS", "1")
        run = project.run(worker=steps(bash("touch b")), include=["draft"])

    assert (run.files(), (tmp_path / "none").exists()) == ({"a", "b", "draft"}, False)
    assert "your checkout ignores: b." in "".join(run.report["caveats"])


def test_a_partial_clone_needs_its_remote_only_for_files_of_the_starting_commit(project, shell, start):
    shell(ORIGIN)
    shell(f"git clone -q --filter=blob:none {URL} .; mv ../origin ../away")
    assert start().store.git("rev-list", "--count", "trunk") == "3"
    with pytest.raises(UsageError, match=r"lacks files of commit") as refusal:
        start("HEAD~")

    shell(f"mv ../away ../origin; {refusal.value.hint.split('`')[1]}; mv ../origin ../away")
    assert start("HEAD~").store.git("show", "trunk:file") == "2"


def test_a_result_is_delivered_after_the_user_has_pruned_its_start(project, shell):
    def rewrite(turn):
        shell("git commit -q --amend -m Other; git reflog expire --all --expire=now; git gc -q --prune=now")
        return bash("touch b")

    run = project.commit({"a": "1"}).run(worker=steps(rewrite))

    assert (run.file("a"), shell("git fsck --no-dangling")) == ("1", "")


def test_sha256_is_refused_with_a_remedy_that_works(project, shell):
    shell("git init -q -b main --object-format=sha256; echo 1 > a; git add a; git commit -qm One")
    with pytest.raises(UsageError, match="SHA-256") as refusal:
        project.run()
    assert not shoal_home(os.environ).exists()

    shell(f"{refusal.value.hint.split('`')[1]}; git -C ../copy checkout -q main")
    project.root = project.root.with_name("copy")
    assert project.run(worker=steps(bash("cp a b"))).file("b") == "1\n"


@pytest.mark.parametrize(
    ("setup", "variables"),
    [
        ("git init -q --bare", {}),
        ("git init -q; mkdir ../files; git config core.worktree ../../files", {}),
        (":", {"GIT_DIR": "../elsewhere"}),
    ],
)
def test_a_repository_with_no_checkout_of_its_own_is_refused(project, shell, monkeypatch, setup, variables):
    shell(setup)
    before = set(project.root.rglob("*"))
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    with pytest.raises(UsageError, match="git worktree add"):
        project.run()

    assert (set(project.root.rglob("*")), shoal_home(os.environ).exists()) == (before, False)


def test_a_bare_repository_inside_a_checkout_stays_subject_to_the_users_setting(project, shell):
    shell("git init -q --bare inner; git config --global safe.bareRepository explicit")
    shell("git config -f inner/config core.bare false; git config -f inner/config core.worktree ..")
    with pytest.raises(UsageError, match=r"safe\.bareRepository"):
        project.run(folder=Path("inner"))
