"""What goes into a run from the user's checkout, and what stays out."""

import json
import os
import pty
import re
import shlex
import subprocess

import pytest

import shoal
from shoal.config.loading.settings import Flags, load_config
from shoal.core.errors import UsageError
from shoal.mcp.permission import refuse_private_files
from shoal.run.start.secret_files import looks_secret
from shoal.run.start.submodules import secrets_in_submodules
from shoal.teams import team_options
from tests.support.project import SHOAL, Project, bash, steps, write
from tests.support.server import KEY

TOKEN = "ghp_" + "a1B2" * 9
SECRETS = dict.fromkeys((".envrc", "credentials.json", ".aws/credentials", "server.key"), "hush\n") | {
    "notes.txt": f"use {TOKEN}\n"
}
BASE = {".env": "DEBUG=1\n", "settings.py": "DEBUG = 1\n", "app.py": "", "docs/old.md": ""}
TYPED = {".env": "DEBUG=1\nKEY=hush\n", "settings.py": "DEBUG = 1\nAPI_KEY = 'hush9f8e7d6c5b4a'\n"}


def test_nothing_uncommitted_reaches_the_model_or_the_users_branch(project, shell):
    project.commit(BASE).put(SECRETS | TYPED | {"draft.md": "hush\n"})
    run = project.run(worker=steps(bash("grep -rs . . --exclude-dir=.git; git log -p") + write("new", "")))

    assert "DEBUG=1" in run.results("worker-1")[0]
    assert not re.search(f"hush|{TOKEN}", run.results("worker-1")[0])
    assert all(path in run.notes() for path in (*SECRETS, *TYPED, "draft.md"))
    shell(run.report["take"])
    assert "new" in run.files("main")
    assert not re.search(f"hush|{TOKEN}", shell("git log -p --all"))
    assert (project.root / ".env").read_text() == TYPED[".env"]


@pytest.mark.parametrize(
    "settings", [{"uncommitted": "include"}, {"include": ["."]}, {"include": [".aws", "draft.md"]}]
)
def test_a_secret_does_not_come_with_the_rest(project, start, settings):
    project.commit(BASE).put(SECRETS | TYPED | {"draft.md": ""})
    intake = start(**settings)

    assert intake.store.git("diff", "--name-only", intake.head, intake.start) == "draft.md"
    assert "look like secrets, and are not part of the run: " in intake.told
    assert "hush" not in intake.store.git("cat-file", "--batch-all-objects", "--batch")


def test_a_secret_or_an_ignored_file_goes_in_by_its_own_name(project, start):
    project.commit(BASE | {".gitignore": "local.cfg\n"}).put(SECRETS | TYPED | {"local.cfg": ""})
    intake = start(include=["server.key", "./settings.py", str(project.root / "local.cfg")])

    changed = intake.store.git("diff", "--name-only", intake.head, intake.start).split()
    assert changed == ["local.cfg", "server.key", "settings.py"]
    assert "a merge commits them: settings.py, server.key." in intake.told


def test_a_folder_with_no_commits_starts_from_all_but_its_secrets(project, start):
    project.put(SECRETS | {"spec.md": ""}).git("init", "-q")

    assert start().files == {"spec.md"}
    assert start(include=[".envrc"]).files == {"spec.md", ".envrc"}
    assert start(uncommitted="leave").files == set()


@pytest.mark.parametrize(
    ("path", "content", "is_secret"),
    [
        ("deploy/PROD.ENV", "", True),
        (".env.example", "API_KEY=your-key-123456\nURL=postgres://u:password@db/x", False),
        (".env.example", f"API_KEY={TOKEN}", True),
        ("a.yml", "db:\n  password: s3cr3tpassw0rd\n", True),
        ("a.cfg", "url = postgres://app:Zq81kkd0@db/x", True),
        ("a.txt", f"{TOKEN}\r\n".encode("utf-16"), True),
        ("a", "-----BEGIN OPENSSH PRIVATE KEY-----\nb3BlbnNzaC1rZXk\n", True),
        ("secrets/vault.py", "token = read_token_v2(file)\nsort_key = by_name\nmax_token = 100000000", False),
        ("credentials.py", "password = os.environ['PASSWORD']", False),
        ("mail.py", 'SENDGRID_API_KEY = "SG.abc1.defgh"', True),
        ("db.py", 'PASSWORD = "Winter2024.prod"', True),
        ("a.yml", "token: SG.q8Zr71kLmN0pQ2sT4uV6wX.8yZ0", True),
        ("a.py", 'token = oauth2.access_token\nTOKEN = "https://oauth2.a.b/token"', False),
        ("package.json", '{"jsonwebtoken": "^10.0.0-beta.1"}', False),
        ("db.py", 'PASSWORD = "correcthorse"', True),
        ("compose.yml", "db:\n  password: correcthorse\n", True),
        ("run.sh", "export DB_PASSWORD=correcthorse\n", True),
        ("form.py", 'labels = {"password": "Password:"}\npassword = entered_text\npassword: CharField', False),
        ("id_rsa.pub", "ssh-rsa AAAA", False),
    ],
)
def test_what_looks_like_a_secret(project, path, content, is_secret):
    assert looks_secret(project.put({path: content}).root, path, is_tracked=False) == is_secret


def test_a_key_that_was_already_committed_does_not_hold_an_edit_back(project, start):
    project.commit({"fixture.py": f"FAKE = '{TOKEN}'\n"}).put({"fixture.py": f"FAKE = '{TOKEN}'\nMORE = 1\n"})

    assert start(uncommitted="include").left == []


def test_a_path_is_taken_from_the_runs_folder_and_may_be_a_deletion_or_a_link(project, start, shell):
    project.commit(BASE).put({"docs/new/a.md": "", "docs/newer.md": "", "top": ""})
    shell("rm docs/old.md; ln -s /etc docs/link")
    intake = start(folder="docs", include=["new/", "old.md", "link"])

    assert intake.files ^ BASE.keys() == {"docs/new/a.md", "docs/old.md", "docs/link"}
    assert intake.left == ["docs/newer.md", "top"]


@pytest.mark.parametrize(
    ("path", "cause"),
    [
        ("missing", "not a file or folder of the checkout"),
        ("../outside", "use --read"),
        ("door/outside", "use --read"),
        (".git/config", "not a file or folder"),
        (" ", "is empty"),
        ("data", "only ignored files.*share"),
        ("nested", "repository of its own"),
        ("large", "over limits.file_size"),
    ],
)
def test_a_path_that_cannot_be_included_is_refused(project, start, shell, path, cause):
    project.commit({".gitignore": "data/\n"}).put({"../outside": "", "data/x": "", "large": "x" * 2000})
    shell("git init -q nested; touch nested/x; ln -s .. door")
    with pytest.raises(UsageError, match=cause):
        start(include=[path], limits={"file_size": 1000})


@pytest.mark.parametrize(
    ("settings", "flag"),
    [
        ({"goal": "Implement docs/my spec.md."}, "--include 'docs/my spec.md'"),
        ({"goal": "Do what plan.md says"}, "--include docs/plan.md"),
        ({"goal": "Do what plan.md says", "folder": "docs"}, "--include plan.md"),
        ({"goal": "Finish app.py"}, "--include app.py"),
        ({"goal": "Read `notes`"}, "--include notes"),
        ({"goal": "Port what is in fresh/"}, "--include fresh"),
        ({"check": {"command": "pytest ./fresh/test_a.py::test_a"}}, "--include fresh"),
        ({"check": {"score": "python -m docs.score"}}, "--include docs/score.py"),
        ({"setup": "sh notes"}, "--include notes"),
        ({"goal": "Use .envrc", "uncommitted": "include"}, "--include .envrc"),
    ],
)
def test_a_job_that_names_a_file_left_out_is_refused_with_remedies_that_work(project, start, settings, flag):
    names = ("docs/my spec.md", "docs/plan.md", "docs/score.py", "app.py", "notes", "fresh/test_a.py", ".envrc")
    project.commit(BASE).put(dict.fromkeys(names, "mine\n"))
    with pytest.raises(UsageError, match=re.escape(f"add {flag}.")):
        start(**settings)

    assert len(start(**settings, include=shlex.split(flag)[1:]).left) < len(names)
    assert start(**settings | {"uncommitted": "leave"}).files == BASE.keys()


@pytest.mark.parametrize("goal", ["Add notes to docs/", "Fix myapp.py and app.pyi", "Tidy old.md", "A fresh look"])
def test_words_that_only_resemble_a_file_left_out_stop_nothing(project, start, goal):
    project.commit(BASE).put(dict.fromkeys(("notes", "app.py", "docs/new.md", "fresh/old.md"), "mine\n"))

    assert start(goal=goal).files == BASE.keys()


def test_a_refused_start_spends_nothing_and_leaves_a_plain_folder_plain(project):
    with pytest.raises(UsageError, match=r"--include \.env\..*looks like a secret"):
        project.put({".env": "A=1"}).run(goal="Load .env")

    assert (project.server.turns, os.listdir(project.root), project.runs()) == ([], [".env"], [])


@pytest.mark.parametrize("line", ['uncommitted = " Include"', 'include = [".env"]'])
def test_a_repositorys_config_cannot_bring_files_in(project, line):
    project.commit({"shoal.toml": line})
    with pytest.raises(UsageError, match=r"may not (set )?include"):
        load_config(project.root, "", Flags(), os.environ, team_options())


@pytest.mark.parametrize("path", ["draft.md", "private/key"])
def test_nor_can_it_read_them_as_prompts(project, start, path):
    project.commit({"shoal.toml": f'prompts.worker = "{path}"', ".gitignore": "private/\n"}).put({path: "hush"})
    with pytest.raises(UsageError, match=f"prompts.worker from {path}"):
        start(prompts={"worker": "hush"}, uncommitted="leave")

    assert path in start(prompts={"worker": "hush"}, include=[path]).files


@pytest.fixture
def vendor(project, shell, tmp_path):
    Project(tmp_path / "library").commit({".gitignore": ".aws/\nlocal.json\nout/\nnode_modules/\n", "v": "1"})
    project.commit({}).git("-c", "protocol.file.allow=always", "submodule", "add", "-q", "../library", "vendor")
    shell("git commit -qm Vendor")


def test_secrets_in_a_submodule_are_hidden(project, vendor, start):
    secrets = {".aws/credentials": "hush", "local.json": TOKEN, "out/deep/a.txt": TOKEN, ".env": ""}
    others = {"draft": "", "out/b": "", "node_modules/a/ca.pem": ""}
    project.put({f"vendor/{path}": text for path, text in (secrets | others).items()})
    told = start().told
    assert "with uncommitted files: vendor/draft." in told and "hidden from agents: vendor/.env" in told
    hidden = secrets_in_submodules(project.root, ["vendor"], ["vendor/.env"])
    assert set(hidden) == {project.root / "vendor" / path for path in secrets if path != ".env"}


@pytest.mark.thorough
def test_an_agent_cannot_read_a_secret_in_a_submodule(project, vendor):
    project.put({"vendor/.aws/credentials": "hush", "vendor/local.json": TOKEN})
    run = project.run(worker=steps(bash("cat vendor/.aws/* vendor/local.json vendor/v 2>/dev/null; touch a")))
    assert run.results("worker-1")[0].strip() == "1"


@pytest.mark.parametrize(("change", "cause"), [("", "edits.*vendor/v"), ("git commit -qam Two", "vendor is at")])
def test_a_submodule_must_be_as_the_commit_records_it(vendor, start, shell, change, cause):
    shell(f"cd vendor; echo 2 > v; {change}")
    with pytest.raises(UsageError, match=cause) as refusal:
        start()
    shell(refusal.value.hint.split("`")[1])
    assert start().told == ""


def test_a_caller_through_mcp_cannot_name_a_secret_or_an_ignored_file(project):
    project.commit({".gitignore": "private/\n"}).put(SECRETS | {"private/x": "", "draft": ""})
    refuse_private_files(project.root, "", ["draft", "."])
    with pytest.raises(UsageError, match=r"notes\.txt, private/x"):
        refuse_private_files(project.root, "", ["draft", "notes.txt", "private/x"])


def test_the_flag_and_the_api_include_files_for_one_run_only(project, monkeypatch):
    monkeypatch.setenv("TEST_KEY", KEY)
    project.commit({}).put({"a.md": "1", "b.md": "", "c.md": ""})
    with project.serving(worker=steps(bash("echo x >> log"))) as server:
        config = project.config_file(server)
        first = shoal.start(repo=project.root, config=config, include=[project.root / "a.md"])
        project.put({"a.md": "2"})
        refused = project.command("continue", "Now a.md and b.md")
        second = json.loads(project.command("continue", "Now b.md", "--include", "b.md", "--json").stdout)

    assert project.git("ls-tree", "--name-only", first.branch).split() == ["a.md", "log"]
    assert (refused.returncode, "add --include b.md." in refused.stderr) == (2, True)
    assert project.git("ls-tree", "--name-only", second["branch"]).split() == ["a.md", "b.md", "log"]
    assert project.git("show", f"{second['branch']}:a.md") == "1"


@pytest.mark.parametrize(
    ("answer", "files"), [(b"y\n", {"draft.md", "new"}), pytest.param(b"\n", {"new"}, marks=pytest.mark.thorough)]
)
def test_a_terminal_asks_once(project, answer, files):
    project.commit({}).put({"draft.md": "", ".envrc": ""})
    ours, theirs = pty.openpty()
    with project.serving(worker=steps(write("new", ""))) as server, open(ours, "r+b", buffering=0) as terminal:
        command, env = [*SHOAL, "run", "--config", project.config_file(server)], os.environ | {"TEST_KEY": KEY}
        with subprocess.Popen(command, cwd=project.root, env=env, stdin=theirs, stdout=theirs, stderr=theirs):
            os.close(theirs)
            terminal.write(answer)
            shown = b""
            with pytest.raises(OSError, match="Input/output"):  # That is how a terminal ends.
                while True:
                    shown += terminal.read(4096)

    assert (shown.count(b"[y/N]"), b"You have not committed: draft.md." in shown) == (1, True)
    assert project.outcome().files() == files
