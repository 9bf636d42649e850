"""Workspaces with a reference program that the test has installed itself."""

import os
import subprocess
from contextlib import asynccontextmanager

from shoal.config.schema.run import Config
from shoal.sandbox.factory import open_sandbox
from shoal.workspace.local import LocalWorkspaces
from shoal.workspace.reference.program import Reference
from tests.support.workspaces import site_in

SECRET = "the-secret-of-the-original"
# With no argument it copies stdin; otherwise each argument is an order.
TOOL = r"""
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
const char *secret = "the-secret-of-the-original";
static int copy(FILE *from) { for (int c; (c = getc(from)) != EOF;) putchar(c); return 0; }
int main(int count, char **words) {
    if (count == 1) return copy(stdin);
    for (int i = 1; i < count; i++) {
        char *rest = words[i] + 1;
        FILE *file;
        switch (words[i][0]) {
        case 'p': printf("[%s]\n", rest); break;
        case 'e': fprintf(stderr, "%s: %s\n", words[0], rest); break;
        case 'v': puts(getenv(rest) ? getenv(rest) : "unset"); break;
        case 'r': if (!(file = fopen(rest, "r"))) { perror(rest); return 1; } copy(file); break;
        case 'w': if (!(file = fopen(rest, "w"))) { perror(rest); return 1; } fputs("new\n", file); fclose(file); break;
        case 'd': unlink(rest); break;
        case 'x': return atoi(rest);
        case 'k': abort();
        case 's': fflush(stdout); pause(); break;
        case 'y': for (;;) puts("y");
        }
    }
}
"""


def install(folder, name, source):
    """A script if `source` starts with #!, and otherwise a C program."""
    folder.mkdir(parents=True, exist_ok=True)
    if source.startswith("#!"):
        (folder / name).write_text(source)
        (folder / name).chmod(0o755)
    else:
        subprocess.run(["cc", "-xc", "-", "-o", folder / name], input=source.encode(), check=True)
    return folder / name


@asynccontextmanager
async def site_with(top, program, **settings):
    config = Config(reference={"program": str(program)}, **settings)
    async with site_in(top) as site:
        site.reference = Reference(config, top / "run", top / "repo", os.environ)
        sandbox = open_sandbox(config, top / "repo", (), [top / "run", *site.reference.hidden], os.environ)
        site.workspaces = LocalWorkspaces(top / "run", site.store, sandbox, config, "", (), site.reference)
        await site.reference.start()
        try:
            yield site
        finally:
            await site.reference.close()
