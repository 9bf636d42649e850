"""Work that Shoal does once for a run, with the same result in every run, done once for all tests of a process."""

import copy
import functools
import os
from pathlib import Path

import httpx2
from jinja2.sandbox import ImmutableSandboxedEnvironment

from shoal.agents.tools.base import Tool
from shoal.sandbox.mounts import plan


def remember(patch):
    compiled = _memo(ImmutableSandboxedEnvironment.compile, lambda _, *source, **options: (*source, *options.items()))
    patch.setattr(ImmutableSandboxedEnvironment, "compile", compiled)

    schema = _memo(Tool.schema, lambda tool: (tool.name, tool.description, tool.arguments))
    patch.setattr(Tool, "schema", lambda tool: copy.deepcopy(schema(tool)))

    # Loading the system's certificates is the dearest part of a small run.
    context = _memo(httpx2.create_ssl_context, lambda *given, **options: (*given, *options.items(), *_certificates()))
    patch.setattr(httpx2, "create_ssl_context", context)

    walk = plan.privileged_files
    in_etc = functools.cache(lambda: list(walk(Path("/etc"))))
    patch.setattr(plan, "privileged_files", lambda top: iter(in_etc()) if top == Path("/etc") else walk(top))


def _certificates():
    return map(os.environ.get, ("SSL_CERT_FILE", "SSL_CERT_DIR"))


def _memo(function, key):
    results = {}

    def remembering(*arguments, **options):
        known_by = key(*arguments, **options)
        if known_by not in results:
            results[known_by] = function(*arguments, **options)
        return results[known_by]

    return remembering
