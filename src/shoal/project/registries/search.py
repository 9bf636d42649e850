"""Finding the registries that a project's tools would use. Shoal has no list of its own, and asks each tool."""

from collections.abc import Collection, Mapping

from shoal.project.registries.compiled import add_cargo, add_go, add_java
from shoal.project.registries.found import Registries
from shoal.project.registries.node import add_node
from shoal.project.registries.python import add_python


def find_registries(ecosystems: Collection[str], files: Collection[str], environ: Mapping[str, str]) -> Registries:
    """Find the registries. `files` has the names of the project's manifests."""
    found = Registries(environ)
    if "python" in ecosystems:
        add_python(found, files)
    if "node" in ecosystems:
        add_node(found, files)
    for ecosystem, add in (("cargo", add_cargo), ("go", add_go), ("java", add_java)):
        if ecosystem in ecosystems:
            add(found)
    return found
