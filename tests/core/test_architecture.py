"""The table in docs/internals/architecture.md against the tree and the layers that import-linter checks."""

import re
import tomllib
from pathlib import Path

ROOT = Path(__file__).parents[2]
SOURCE = ROOT / "src/shoal"


def column(number):
    page = (ROOT / "docs/internals/architecture.md").read_text()
    rows = [line for line in page.splitlines() if line.startswith("| `")]
    return [re.findall(r"`(.+?)`", row.split("|")[number]) for row in rows]


def documented_layers():
    return [{Path(name).stem for name in names} for names in column(1)]


def test_every_package_is_in_the_table():
    packages = {path.parent.name for path in SOURCE.glob("*/__init__.py")}
    modules = {path.stem for path in SOURCE.glob("[!_]*.py")}
    assert set().union(*documented_layers()) == packages | modules


def test_the_rows_are_the_checked_layers_in_order():
    contracts = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["importlinter"]["contracts"]
    (layers,) = (contract["layers"] for contract in contracts if contract["type"] == "layers")
    row_of = {name: number for number, names in enumerate(documented_layers()) for name in names}
    rows = [row_of[name] for layer in layers for name in layer.split(" | ") if "." not in name]
    assert rows == sorted(rows)


def test_the_places_that_the_page_sends_a_newcomer_to_exist():
    page = (ROOT / "docs/internals/architecture.md").read_text()
    places = re.findall(r"`(\w+/[\w/]*(?:\.py)?)`", page.replace("`src/shoal/`", ""))
    assert places
    assert [place for place in places if not ((SOURCE / place).exists() or (SOURCE / "run" / place).exists())] == []
