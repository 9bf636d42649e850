"""Programs on PATH keep working under bubblewrap, and bring no more of the home along than they need.

The toolchains here are shell scripts laid out like the real ones.
"""

import pytest

from tests.support.sandboxes import Bench, program, put


@pytest.fixture
def bench(tmp_path):
    return Bench(tmp_path, "bubblewrap")


def link(path, target):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.symlink_to(target)
    return path


def test_the_python_of_these_tests_works(bench):
    assert bench.says("python -c 'import pytest, ssl, sqlite3; print(pytest.__version__)'") == pytest.__version__


@pytest.mark.parametrize(
    ("prefix", "needed"),
    [
        ("miniconda3", "conda-meta/history"),
        (".nvm/versions/node/v22", "lib/node_modules/npm/cli.js"),
        ("sdk/go", "pkg/tool/compile"),
        ("jdk", "lib/jrt-fs.jar"),
        ("envs/work", "pyvenv.cfg"),
    ],
)
def test_a_toolchain_brings_its_prefix_without_credentials(bench, prefix, needed):
    top = bench.home / prefix
    bench.on_path(program(top / "bin/tool", f"cat {put(top / needed, 'works')}").parent)
    secrets = [put(path, "canary") for path in (top / ".condarc", top / "etc/npmrc", bench.home / "secret")]
    assert bench.says("tool") == "works"
    assert bench.reads(*secrets) == ""


def test_a_projects_bin_does_not_bring_the_project(bench):
    project = bench.home / "project"
    bench.on_path(program(project / "bin/tool", "echo works").parent)
    secrets = [put(project / name, "canary") for name in ("lib/code.py", ".env", ".git/config")]
    assert bench.says("tool") == "works"
    assert bench.reads(*secrets) == ""


def test_a_venv_at_a_projects_root_does_not_bring_the_project(bench):
    project = bench.home / "project"
    put(project / "pyvenv.cfg")
    bench.on_path(program(project / "bin/tool", f"cat {put(project / 'lib/module', 'works')}").parent)
    secrets = [put(project / name, "canary") for name in (".env", ".git/config")]
    assert bench.says("tool") == "works"
    assert bench.reads(*secrets) == ""


@pytest.mark.parametrize("entry", ["", "bin", ".local", ".local/bin", ".local/state/app"])
def test_no_path_entry_opens_the_home(bench, entry):
    put(bench.home / "lib/node_modules/sign")
    put(bench.home / ".local/lib/node_modules/sign")
    (bench.home / entry).mkdir(parents=True, exist_ok=True)
    bench.on_path(bench.home / entry)
    names = ("secret", ".local/state/app/secret", ".local/share/keyrings/secret")
    assert bench.reads(*(put(bench.home / name, "canary") for name in names)) == ""


def test_pyenv_shims_find_their_versions(bench):
    program(bench.home / ".pyenv/versions/3.12/bin/tool", "echo works")
    bench.on_path(program(bench.home / ".pyenv/shims/tool", "exec $PYENV_ROOT/versions/3.12/bin/tool").parent)
    assert bench.says("tool") == "works"


def test_cargo_has_its_toolchain_and_cache_but_not_its_token(bench):
    put(bench.home / ".rustup/toolchains/stable", "rustc ")
    put(bench.home / ".cargo/registry/crate", "crate")
    program(bench.home / ".cargo/bin/rustup", "cat $RUSTUP_HOME/toolchains/stable $CARGO_HOME/registry/crate")
    bench.on_path(link(bench.home / ".cargo/bin/cargo", "rustup").parent)
    token = put(bench.home / ".cargo/credentials.toml", "canary")
    assert bench.says("cargo") == "rustc crate"
    assert bench.reads(token) == ""
    bench.open(read=["~/.cargo"], network=True)
    assert bench.reads(token) == ""
    assert bench.says("echo ${CARGO_HOME-unset}") == "unset"


def test_user_site_packages_are_found(bench):
    put(bench.home / ".local/lib/python3.12/site-packages/module", "works")
    script = "cat $PYTHONUSERBASE/lib/python3.12/site-packages/module"
    bench.on_path(program(bench.home / ".local/bin/tool", script).parent)
    assert bench.says("tool") == "works"


def test_symlinked_programs_bring_what_they_need(bench):
    share, folder = bench.home / ".local/share", bench.home / ".local/bin"
    base = share / "pythons/3.12.1"
    program(base / "bin/python3.12", f"cat {put(base / 'lib/python3.12/os.py', 'python ')}")
    link(share / "pythons/3.12", "3.12.1")
    venv = share / "pipx/venvs/tool"
    put(venv / "pyvenv.cfg", f"home = {share}/pythons/3.12/bin\n")
    link(venv / "bin/python", share / "pythons/3.12/bin/python3.12")
    link(folder / "from-venv", program(venv / "bin/tool", f"exec {venv}/bin/python"))
    modules = bench.home / "npm/lib/node_modules"
    link(folder / "from-npm", program(modules / "tool/cli.js", f"cat {put(modules / 'needed/index.js', 'npm ')}"))
    program(bench.home / "project/script", "echo script")
    link(folder / "alone", "../../project/script")
    link(folder / "loop", "loop")
    link(folder / "not-a-program", put(bench.home / "project/secret", "canary"))
    bench.on_path(folder)
    assert bench.says("from-venv; from-npm; alone") == "python npm script"
    assert bench.reads(bench.home / "project/secret") == ""


def test_a_repository_cannot_name_a_folder_as_its_interpreter(bench):
    secret = put(bench.home / "documents/secret", "canary")
    put(bench.checkout / "vendor/pyvenv.cfg", f"home = {secret.parent}\n")
    program(bench.checkout / "vendor/bin/tool", "")
    bench.open(shared=["vendor"])
    assert bench.reads(secret) == ""
