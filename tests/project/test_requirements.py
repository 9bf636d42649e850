"""Which edits of a manifest change what it requires."""

import json

import pytest

from shoal.core.proof import Untested
from shoal.core.work import Entry
from shoal.git.objects import BLOB, make_object
from shoal.git.tree import Tree
from shoal.project.dependencies.changes import changed_requirements
from shoal.project.dependencies.installed import satisfies
from shoal.project.dependencies.maven import with_dependencies_of

BLOBS = {}
# In each, @OWN@ is the project's own version or a setting, and @DEP@ the version of a dependency.
MANIFESTS = [
    ("pyproject.toml", '[project]\nversion = "@OWN@"\ndependencies = ["tiny>=@DEP@"]\n[tool.ruff]\nx = "@OWN@"'),
    ("pyproject.toml", '[project]\nversion = "@OWN@"\n[dependency-groups]\ndev = ["tiny==@DEP@", {include-group="a"}]'),
    ("pyproject.toml", '[tool.poetry]\nversion = "@OWN@"\n[tool.poetry.group.a.dependencies]\ntiny = "^@DEP@"'),
    ("setup.py", 'NEEDS = ["tiny==@DEP@"]\nsetup(version="@OWN@", install_requires=NEEDS)'),
    ("setup.cfg", "[metadata]\nversion = @OWN@\n[options]\ninstall_requires =\n  tiny==@DEP@"),
    ("requirements/dev.txt", "# For @OWN@\ntiny==@DEP@ \\\n  --hash=sha256:@OWN@"),
    ("tests/requirements.txt", "tiny==@DEP@  # @OWN@"),
    ("requirements/dev.in", "tiny==@DEP@  # @OWN@"),
    ("dev-requirements.in", "tiny==@DEP@  # @OWN@"),
    ("tox.ini", "[testenv]\ncommands = a @OWN@\ndeps =\n  py3{11,12}: tiny==@DEP@"),
    ("tox.toml", '[env_run_base]\ndescription = "@OWN@"\ndeps = ["tiny==@DEP@"]'),
    ("Pipfile", '[packages]\ntiny = "==@DEP@"\n[scripts]\na = "@OWN@"'),
    (
        "uv.lock",
        '[[package]]\nname="me"\nversion="@OWN@"\nsource={editable="."}\n[[package]]\nname="tiny"\nversion="@DEP@"',
    ),
    ("poetry.lock", '[[package]]\nname = "tiny"\nversion = "@DEP@"\n[metadata]\ncontent-hash = "@OWN@"'),
    ("web/package.json", '{"version": "@OWN@", "scripts": {"a": "@OWN@"}, "devDependencies": {"tiny": "^@DEP@"}}'),
    ("package-lock.json", '{"packages": {"": {"version": "@OWN@"}, "node_modules/tiny": {"version": "@DEP@"}}}'),
    ("package-lock.json", '{"version": "@OWN@", "dependencies": {"tiny": {"version": "@DEP@"}}}'),
    ("yarn.lock", '# @OWN@\n\n"tiny@^1", tiny@^1.0:\n  version "@DEP@"\n'),
    ("yarn.lock", '"me@workspace:.":\n  version: @OWN@\n\n"tiny@npm:^1":\n  version: @DEP@\n'),
    ("pnpm-lock.yaml", "importers:\n  a: @OWN@\n\npackages:\n\n  '@a/b@1.0.0':\n    x: y\n  tiny@@DEP@:\n    x: y\n"),
    ("Cargo.toml", '[package]\nversion="@OWN@"\n[dependencies]\ntiny="@DEP@"\nb={path="b", version="@OWN@"}'),
    ("Cargo.lock", '[[package]]\nname="me"\nversion="@OWN@"\n[[package]]\nname="tiny"\nversion="@DEP@"\nsource="x"'),
    ("go.mod", "module me\ngo @OWN@\nrequire tiny v@DEP@"),
    (
        "pom.xml",
        '<project xmlns="x"><version>@OWN@</version><properties><v>@DEP@</v></properties><dependencies><dependency>'
        "<artifactId>tiny</artifactId><version>${v}</version></dependency></dependencies></project>",
    ),
    ("Gemfile.lock", "PATH\n  specs:\n    me (@OWN@)\n\nGEM\n  specs:\n    tiny (@DEP@)\n"),
]


def tree(files):
    blobs = {path: make_object(BLOB, text.encode()) for path, text in files.items()}
    BLOBS.update({blob.oid: blob.data for blob in blobs.values()})
    return Tree.empty(BLOBS.__getitem__).edit({path: Entry(0o100644, blob.oid) for path, blob in blobs.items()})


def changes(before, after):
    return changed_requirements(tree(before), tree(after), BLOBS.__getitem__)


@pytest.mark.parametrize(("path", "text"), MANIFESTS, ids=[path for path, _ in MANIFESTS])
def test_only_a_dependency_counts(path, text):
    def files(own, dependency):
        return {path: text.replace("@OWN@", own).replace("@DEP@", dependency)}

    assert changes(files("1.0.0", "1.0.0"), files("1.1.0", "1.0.0")) == []
    [change] = changes(files("1.0.0", "1.0.0"), files("1.0.0", "9.9.9"))
    assert (change.path, change.name) == (path, "tiny") and "9.9.9" in change.wanted


def test_order_and_spelling_do_not_count_but_a_removal_does():
    before = {"requirements.txt": "Ti_ny >=1, <2\nother\n"}
    assert changes(before, {"requirements.txt": "other\r\nti-ny<2,>=1"}) == []
    assert changes(before, {"requirements.txt": "other"}) == [Untested("requirements.txt", "ti-ny", "")]


@pytest.mark.parametrize("path", ["tests/a/package.json", "src/__fixtures__/package.json", "a/testdata/package.json"])
def test_fixtures_are_data(path):
    assert changes({}, {path: '{"dependencies": {"tiny": "1"}}'}) == []


def test_a_monorepo_may_raise_the_version_of_its_own_package():
    def files(version, wanted):
        own = json.dumps({"name": "a", "version": version})
        return {"a/package.json": own, "b/package.json": json.dumps({"dependencies": {"a": wanted}})}

    assert changes(files("1.0.0", "^1.0.0"), files("2.0.0", "^2.0.0")) == []
    assert changes(files("1.0.0", "^1.0.0"), files("2.0.0", "^3.0.0")) != []


@pytest.mark.parametrize("text", ["{", '{"dependencies": 3}'])
def test_a_broken_manifest_counts(text):
    assert changes({"package.json": "{}"}, {"package.json": text}) != []


def test_ranges():
    fitting = ["^1.2.0", "~1.2.1", "1.x", ">=1 <2", "^3 || 1.2.3", "*"]
    others = ["^2.0.0", "~1.1.0", "1.2.4", "^0.1.0", "<1.2.3"]
    assert [each for each in fitting + others if satisfies("1.2.3", "node", each)] == fitting
    assert satisfies("1.2.3", "node", "github:a/b") is None
    assert [satisfies("1.2", "python", each) for each in ("[a]>=1; os_name == 'x'", "~=1.3", "^1.1")] == [1, 0, 1]


def test_the_old_pom_gets_the_new_dependencies_and_nothing_else():
    old = (
        b'<project xmlns="x"><properties><v>1.0</v><skipTests>false</skipTests></properties><dependencies>'
        b"<dependency><version>${v}</version></dependency></dependencies><build>old</build></project>"
    )
    other_build = old.replace(b"false", b"true").replace(b">old<", b">new<")
    assert with_dependencies_of(old, other_build) == old
    more = b"<dependency><version>${skipTests}</version></dependency></dependencies>"
    mixed = with_dependencies_of(old, other_build.replace(b"1.0", b"2.0").replace(b"</dependencies>", more))
    assert mixed.endswith(old.replace(b"1.0", b"2.0").replace(b"</dependencies>", more))
