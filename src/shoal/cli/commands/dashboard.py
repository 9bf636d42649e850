"""Starting the dashboard, and writing a report."""

import os
import secrets
import socket
import threading
import webbrowser
from contextlib import suppress
from pathlib import Path

from shoal.cli.views.terminal import show, tell
from shoal.cli.views.wording import size
from shoal.core.errors import UsageError
from shoal.core.folders import shoal_home
from shoal.journal.events import RunCreated
from shoal.journal.reader import JournalReader
from shoal.stored.home import find_run
from shoal.web.page import report_page


def serve(folder: Path, name: str | None, port: int, opens: bool) -> None:
    import uvicorn

    from shoal.web.server import Dashboard

    run, token = find_run(shoal_home(os.environ), folder, name), secrets.token_urlsafe(24)
    with JournalReader(run.journal) as reader:
        created = reader.last(RunCreated)
    dashboard = Dashboard(run, Path(created.repo) if created else folder, token, dict(os.environ))
    try:
        listener = socket.create_server(("127.0.0.1", port))
    except OSError as error:
        raise UsageError(f"Port {port} cannot be used: {os.strerror(error.errno or 0)}.", "Leave --port out.") from None
    # A browser sends no server what follows the #.
    link = f"http://127.0.0.1:{listener.getsockname()[1]}/#token={token}"
    show([link])
    tell("Whoever has this link can read and steer these runs. Ctrl-C ends the dashboard, and no run.")
    if opens and (os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY") or os.environ.get("BROWSER")):
        threading.Thread(target=webbrowser.open, args=[link], daemon=True).start()
    settings = uvicorn.Config(dashboard.app, log_level="warning", lifespan="off", ws="none", proxy_headers=False)
    with listener, suppress(KeyboardInterrupt):
        uvicorn.Server(settings).run([listener])


def write_report(folder: Path, name: str | None, out: Path) -> None:
    page, is_whole = report_page(find_run(shoal_home(os.environ), folder, name), os.environ)
    try:
        out.parent.mkdir(parents=True, exist_ok=True)
        out.write_text(page, "utf-8")
    except OSError as error:
        raise UsageError(f"{out} cannot be written: {error.strerror}.") from None
    left_out = "" if is_whole else " The run is large, so older transcripts and diffs are left out; shoal ui has all."
    show([f"Wrote {out} ({size(len(page))}).{left_out}"])
