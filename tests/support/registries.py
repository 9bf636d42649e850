"""A package registry and a user's proxy, both on loopback. The registry has `tiny` 1.0.0 and 2.0.0 for each tool."""

import hashlib
import io
import json
import select
import socket
import tarfile
import threading
import zipfile
from base64 import b64encode
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

from shoal.sandbox.network.certificates import CertificateAuthority

SECRET = "s3cr3t-of-the-registry"
BASIC = "Basic " + b64encode(f"me:{SECRET}".encode()).decode()
VERSIONS = ("1.0.0", "2.0.0")


def zipped(files):
    with zipfile.ZipFile(data := io.BytesIO(), "w") as archive:
        for name, text in files.items():
            archive.writestr(name, text)
    return data.getvalue()


def tarred(files):
    with tarfile.open(fileobj=(data := io.BytesIO()), mode="w:gz") as archive:
        for name, text in files.items():
            (info := tarfile.TarInfo(name)).size = len(text)
            archive.addfile(info, io.BytesIO(text.encode()))
    return data.getvalue()


def wheel(version, name="tiny"):
    info = f"{name}-{version}.dist-info"
    files = {
        f"{name}.py": f"N = {version[0]}\n",
        f"{info}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n",
        f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
    }
    return zipped(files | {f"{info}/RECORD": "".join(f"{path},,\n" for path in [*files, f"{info}/RECORD"])})


def _pages(url, files_url):
    pages, links, npm, crates = {}, "", {}, ""
    for version in VERSIONS:
        number, name = version[0], f"tiny-{version}"
        pages[f"/files/{name}-py3-none-any.whl"] = data = wheel(version)
        links += f'<a href="{files_url}/files/{name}-py3-none-any.whl#sha256={hashlib.sha256(data).hexdigest()}">{name}-py3-none-any.whl</a>'  # noqa: E501
        manifest = {"name": "tiny", "version": version}
        data = tarred({"package/package.json": json.dumps(manifest), "package/index.js": f"exports.N = {number}"})
        pages[f"/npm/tiny/-/{name}.tgz"] = data
        dist = {"tarball": f"{url}/npm/tiny/-/{name}.tgz", "shasum": hashlib.sha1(data).hexdigest()}
        npm[version] = manifest | {"dist": dist}
        cargo = f'[package]\nname = "tiny"\nversion = "{version}"\n'
        data = tarred({f"{name}/Cargo.toml": cargo, f"{name}/src/lib.rs": f"pub const N: u8 = {number};"})
        pages[f"/crates/tiny/{version}/download"] = data
        entry = {"name": "tiny", "vers": version, "deps": [], "features": {}, "yanked": False}
        crates += json.dumps(entry | {"cksum": hashlib.sha256(data).hexdigest()}) + "\n"
        module, at = "module example.test/tiny\n", f"/go/example.test/tiny/@v/v1.{number}.0"
        source = {"go.mod": module, "tiny.go": f"package tiny\n\nconst N = {number}\n"}
        pages[f"{at}.zip"] = zipped({f"example.test/tiny@v1.{number}.0/{path}": each for path, each in source.items()})
        pages |= {f"{at}.mod": module, f"{at}.info": json.dumps({"Version": f"v1.{number}.0"})}
        pages[f"/maven/test/tiny/{version}/{name}.pom"] = (
            "<project><modelVersion>4.0.0</modelVersion><groupId>test</groupId><artifactId>tiny</artifactId>"
            f"<version>{version}</version><packaging>pom</packaging></project>"
        )
    return pages | {
        "/simple/tiny/": links,
        "/simple/pip/": f'<a href="{files_url}/files/pip-0-py3-none-any.whl">pip</a>',
        "/npm/tiny": json.dumps({"name": "tiny", "versions": npm, "dist-tags": {"latest": VERSIONS[-1]}}),
        "/cargo/config.json": json.dumps({"dl": f"{files_url}/crates"}),
        "/cargo/ti/ny/tiny": crates,
        "/account": SECRET,
        "/npm/-/npm/v1/tokens": SECRET,
    }


class _Quiet(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def log_message(self, *_):
        pass

    def answer(self, status, body=b""):
        self.send_response(status)
        self.send_header("Content-Type", "text/html" if "/simple/" in self.path else "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.send_header("Set-Cookie", f"session={SECRET}")
        self.end_headers()
        self.wfile.write(body * (self.command != "HEAD"))


class _Registry(_Quiet):
    def do_GET(self):
        server, page = self.server, self.server.pages.get(self.path)
        server.seen.append(f"{self.command} {self.path}")
        is_open = self.headers["Host"] == "files.test"
        if not is_open and self.headers["Authorization"] not in (BASIC, f"Bearer {SECRET}"):
            self.answer(401)
        else:
            self.answer(404 if page is None else 200, page.encode() if isinstance(page, str) else page or b"")

    do_HEAD = do_PUT = do_GET


class _Proxy(_Quiet):
    def do_CONNECT(self):
        self.server.seen.append(self.path)
        self.close_connection = True
        if self.headers["Proxy-Authorization"] != BASIC or self.path not in self.server.ports:
            self.answer(403)
            return
        self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
        with suppress(OSError), socket.create_connection(("127.0.0.1", self.server.ports[self.path])) as far:
            other = {far: self.connection, self.connection: far}
            while data := (ready := select.select(list(other), [], [])[0][0]).recv(65536):
                other[ready].sendall(data)


@contextmanager
def _serving(handler, context=None):
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        if context:
            server.socket = context.wrap_socket(server.socket, server_side=True)
        server.seen, server.handle_error = [], lambda *_: None
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


@contextmanager
def on_loopback():
    """A registry that speaks plain HTTP and wants a password."""
    with _serving(_Registry) as registry:
        registry.url = f"http://127.0.0.1:{registry.server_port}"
        registry.pages = _pages(registry.url, registry.url)
        yield registry


@contextmanager
def behind_a_proxy(monkeypatch, folder):
    """One that only the user's proxy reaches, with their company's certificate, and its files on a second host."""
    company = CertificateAuthority()
    with (
        _serving(_Registry, company.context_for("registry.test")) as registry,
        _serving(_Registry, company.context_for("files.test")) as files,
        _serving(_Proxy) as proxy,
    ):
        registry.url, registry.proxy = "https://registry.test", proxy
        registry.pages = files.pages = _pages(registry.url, "https://files.test")
        proxy.ports = {"registry.test:443": registry.server_port, "files.test:443": files.server_port}
        (folder / "company.pem").write_bytes(company.as_pem())
        monkeypatch.setenv("SSL_CERT_FILE", str(folder / "company.pem"))
        monkeypatch.setenv("HTTPS_PROXY", f"http://me:{SECRET}@127.0.0.1:{proxy.server_port}")
        yield registry


def configure(monkeypatch, home, url):
    """Every tool's settings, as a user of that registry has them."""
    scheme, place = urlsplit(url).scheme, urlsplit(url).netloc
    with_login = f"{scheme}://me:{SECRET}@{place}"
    files = {
        ".config/pip/pip.conf": f"[global]\nindex-url = {with_login}/simple\n",
        ".config/uv/uv.toml": f'[[index]]\nurl = "{with_login}/simple"\ndefault = true\n',
        ".npmrc": f"registry={url}/npm/\n//{place}/npm/:_authToken=${{NPM_TOKEN}}\n",
        ".cargo/config.toml": f'[registries.own]\nindex = "sparse+{url}/cargo/"\n'
        '[source.crates-io]\nreplace-with = "own"\n',
        ".cargo/credentials.toml": f'[registries.own]\ntoken = "Bearer {SECRET}"\n',
        ".m2/settings.xml": f"<settings><mirrors><mirror><id>own</id><mirrorOf>*</mirrorOf><url>{url}/maven</url>"
        "</mirror></mirrors><servers><server><id>own</id><username>me</username>"
        "<password>${env.NPM_TOKEN}</password></server></servers></settings>",
    }
    for path, text in files.items():
        (home / path).parent.mkdir(parents=True, exist_ok=True)
        (home / path).write_text(text)
    variables = {"NPM_TOKEN": SECRET, "GOPROXY": f"{with_login}/go", "GOSUMDB": "off"}
    for name, value in (variables | {"PIP_CONFIG_FILE": str(home / ".config/pip/pip.conf")}).items():
        monkeypatch.setenv(name, value)
    monkeypatch.setenv("XDG_CONFIG_DIRS", str(home / "none"))
