"""A pom.xml is both a manifest and part of the checker. This tells the two apart."""

import re
from xml.dom import minidom
from xml.parsers.expat import ExpatError

_REQUIRING = ("dependencyManagement", "dependencies")


def with_dependencies_of(old: bytes, new: bytes) -> bytes:
    """`old`, with the dependencies of `new`, the properties that hold their versions, and its parent's version."""
    try:
        document, donor = minidom.parseString(old), minidom.parseString(new).documentElement
    except ExpatError:
        return old
    if not (project := document.documentElement) or not donor:
        return old
    before = project.toxml()
    for name in _REQUIRING:
        _carry(name, donor, project)
    required = "".join(each.toxml() for name in _REQUIRING if (each := _child(donor, name)))
    properties = _child(donor, "properties")
    for name in re.findall(r"<version>\s*\$\{([^}]+)\}", required):
        # A value that is no version, such as `true`, could switch the tests off.
        if properties and (given := _child(properties, name)) and re.search(r">\s*\d+\.", given.toxml()):
            own = _child(project, "properties") or project.appendChild(document.createElement("properties"))
            _carry(name, properties, own)
    if (parent := _child(project, "parent")) and (theirs := _child(donor, "parent")):
        _carry("version", theirs, parent)
    return old if project.toxml() == before else document.toxml("utf-8")


def _child(parent: minidom.Element, name: str) -> minidom.Element | None:
    return next(
        (each for each in parent.childNodes if isinstance(each, minidom.Element) and each.tagName == name), None
    )


def _carry(name: str, source: minidom.Element, target: minidom.Element) -> None:
    old, new = _child(target, name), _child(source, name)
    if new and (copy := new.cloneNode(deep=True)):
        target.insertBefore(copy, old)
    if old:
        target.removeChild(old)
