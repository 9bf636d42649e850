"""A small Podman image, made from this machine's programs in a storage folder of the tests' own."""

import os
import re
import shutil
import subprocess
import tarfile

import pytest

IMAGE = "localhost/shoal-test"
PROGRAMS = "bash sh cat chmod cp env git grep head ln ls mkdir nohup readlink rm seq setsid sleep touch yes"
# What a machine that is itself a container needs.
SETTINGS = """[containers]
default_ulimits = ["nofile=1024:1024", "nproc=512:512"]
[engine]
runtime = "runc"
cgroup_manager = "cgroupfs"
events_logger = "none"
tmp_dir = "{0}/tmp"
"""


def engine_variables(parent):
    if not shutil.which("podman"):
        pytest.skip("podman is not installed")
    top = parent / "podman"
    variables = {"CONTAINERS_CONF": str(top / "containers.conf"), "CONTAINERS_STORAGE_CONF": str(top / "storage.conf")}
    if not top.exists():
        top.mkdir()
        (top / "containers.conf").write_text(SETTINGS.format(top))
        (top / "storage.conf").write_text(f'[storage]\ndriver = "vfs"\ngraphroot = "{top}/g"\nrunroot = "{top}/r"\n')
        programs = [shutil.which(name, path="/usr/bin:/bin") for name in PROGRAMS.split()]
        needs = subprocess.run(["ldd", *programs], capture_output=True, text=True, check=True).stdout
        with tarfile.open(top / "image.tar", "w", dereference=True) as tar:
            for path in {"/bin/sh", *programs, *re.findall(r"(/\S+) \(0x", needs)}:
                tar.add(path)
            tar.add(top, "usr/share/git-core/templates", recursive=False)
        changes = ["--change=USER=4321", '--change=ENTRYPOINT=["/missing"]']
        argv = ["podman", "import", "-q", *changes, top / "image.tar", IMAGE]
        subprocess.run(argv, env=os.environ | variables, check=True)
    return variables
