"""Package registries, git servers and a proxy, in the tests' own network namespace."""

import base64
import contextlib
import gzip
import os
import select
import socket
import ssl
import subprocess
import threading
import time
from collections.abc import Iterator
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import unquote

from project import ORDINARY

COMPANY = "packages.corp.test"
COMPANY_ADDRESS = "10.9.8.7"
PASSWORD = "owners-login-0a1b2c3d"


def basic(user: str) -> str:
    return "Basic " + base64.b64encode(f"{user}:{PASSWORD}".encode()).decode()


@dataclass
class Authority:
    """A self-signed certificate for the company's host."""

    certificate: Path
    key: Path


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def answer(self, status: int, body: bytes, headers: dict[str, str]) -> None:
        self.send_response(status)
        for name, value in {**headers, "Content-Length": str(len(body))}.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    def body(self) -> bytes:
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        while self.headers["Transfer-Encoding"] == "chunked":
            piece = self.rfile.read(int(self.rfile.readline(), 16) + 2)[:-2]
            if not piece:
                break
            body += piece
        return gzip.decompress(body) if self.headers["Content-Encoding"] == "gzip" else body

    def lets_in(self, login: str | None) -> bool:
        if login and self.headers["Authorization"] != login:
            self.answer(401, b"", {"WWW-Authenticate": 'Basic realm="mock"'})
            return False
        return True


@contextlib.contextmanager
def serving(port: int, handler: type[Handler], authority: Authority | None = None) -> Iterator[None]:
    with ThreadingHTTPServer((COMPANY_ADDRESS if authority else "127.0.0.1", port), handler) as server:
        if authority:
            tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            tls.load_cert_chain(authority.certificate, authority.key)
            server.socket = tls.wrap_socket(server.socket, server_side=True, do_handshake_on_connect=False)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield
        finally:
            server.shutdown()


@contextlib.contextmanager
def registry(
    port: int, files: dict[str, bytes], authority: Authority | None = None, login: str | None = None
) -> Iterator[list[str]]:
    """Yields the paths that were requested so far, with the login if there is one."""
    requested: list[str] = []

    class Files(Handler):
        def do_GET(self) -> None:
            self.body()
            if self.lets_in(login):
                path = unquote(self.path)
                requested.append(path)
                headers = {"Content-Type": "text/html", "Cache-Control": "max-age=3600"}
                self.answer(200 if path in files else 404, files.get(path, b""), headers)

        do_HEAD = do_PUT = do_GET

    with serving(port, Files, authority):
        yield requested


@contextlib.contextmanager
def upstream_proxy(port: int) -> Iterator[list[str]]:
    """Wants a login. Yields the hosts that it has opened tunnels to."""
    tunnels: list[str] = []

    class Tunnels(Handler):
        def do_CONNECT(self) -> None:
            if self.headers["Proxy-Authorization"] != basic("me"):
                return self.answer(407, b"", {})
            tunnels.append(self.path)
            self.close_connection = True
            with socket.create_connection((COMPANY_ADDRESS, int(self.path.split(":")[1]))) as far:
                self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
                other = {self.connection: far, far: self.connection}
                while data := (ready := select.select(list(other), [], [])[0][0]).recv(1 << 16):
                    other[ready].sendall(data)

    with serving(port, Tunnels):
        yield tunnels


@contextlib.contextmanager
def git_over_https(port: int, folder: Path, authority: Authority) -> Iterator[list[str]]:
    """Serves the repositories in `folder`. Yields the paths that were requested."""
    requested: list[str] = []

    class Git(Handler):
        def do_GET(self) -> None:
            service = self.path.split("=")[-1]
            line = f"# service={service}\n"
            self.serve(service, "advertisement", f"{len(line) + 4:04x}{line}0000".encode(), "--advertise-refs")

        def do_POST(self) -> None:
            self.serve(self.path.split("/")[-1], "result", b"")

        def serve(self, service: str, kind: str, preamble: bytes, *flags: str) -> None:
            body = self.body()
            requested.append(self.path)
            if self.lets_in(basic("me")):
                repository = folder / self.path.split("/")[1]
                owner = repository.stat().st_uid
                command = ["git", service.removeprefix("git-"), "--stateless-rpc", *flags, str(repository)]
                output = subprocess.run(
                    command, check=False, input=body, stdout=subprocess.PIPE, user=owner, env={"PATH": "/usr/bin"}
                )
                self.answer(200, preamble + output.stdout, {"Content-Type": f"application/x-{service}-{kind}"})

    with serving(port, Git, authority):
        yield requested


@contextlib.contextmanager
def git_over_ssh(port: int, host_key: Path, authorized: Path) -> Iterator[None]:
    # As the user that logs in, sshd needs no account or folder of its own on the host.
    command = ["unshare", f"--map-user={ORDINARY}", f"--map-group={ORDINARY}", f"{os.environ['TOOLS']}/conda/bin/sshd"]
    options = [f"ListenAddress=127.0.0.1:{port}", f"AuthorizedKeysFile={authorized}", "StrictModes=no", "PidFile=none"]
    command += ["-De", "-f", "/dev/null", "-h", str(host_key), *(f"-o{option}" for option in options)]
    with subprocess.Popen(command) as sshd:
        try:
            while not is_listening(port):
                assert sshd.poll() is None, "sshd did not start"
                time.sleep(0.05)
            yield
        finally:
            sshd.terminate()


def is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
