"""A package registry and git servers, on loopback."""

import base64
import contextlib
import os
import socket
import ssl
import subprocess
import threading
import time
from collections.abc import Iterator
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from project import ORDINARY


class Handler(BaseHTTPRequestHandler):
    def answer(self, status: int, body: bytes, headers: dict[str, str]) -> None:
        self.send_response(status)
        for name, value in {**headers, "Content-Length": str(len(body))}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)


@contextlib.contextmanager
def serving(port: int, handler: type[Handler], tls: ssl.SSLContext | None = None) -> Iterator[None]:
    with ThreadingHTTPServer(("127.0.0.1", port), handler) as server:
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield
        finally:
            server.shutdown()


@contextlib.contextmanager
def registry(port: int, files: dict[str, bytes]) -> Iterator[list[str]]:
    """Yields the paths that were requested so far."""
    requested: list[str] = []

    class Files(Handler):
        def do_GET(self) -> None:
            requested.append(self.path)
            headers = {"Content-Type": "text/html", "Cache-Control": "max-age=3600"}
            self.answer(200 if self.path in files else 404, files.get(self.path, b""), headers)

    with serving(port, Files):
        yield requested


def git_over_https(port: int, repository: Path, pem: Path, token: str) -> contextlib.AbstractContextManager[None]:
    class Receiver(Handler):
        def do_GET(self) -> None:
            self.receive("advertisement", b"001f# service=git-receive-pack\n0000", "--advertise-refs")

        def do_POST(self) -> None:
            self.receive("result", b"")

        def receive(self, kind: str, preamble: bytes, *flags: str) -> None:
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            if self.headers["Authorization"] != "Basic " + base64.b64encode(f"git:{token}".encode()).decode():
                return self.answer(401, b"", {"WWW-Authenticate": 'Basic realm="git"'})
            output = subprocess.check_output(["git", "receive-pack", "--stateless-rpc", *flags, repository], input=body)
            self.answer(200, preamble + output, {"Content-Type": f"application/x-git-receive-pack-{kind}"})

    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(pem)
    return serving(port, Receiver, tls)


@contextlib.contextmanager
def git_over_ssh(port: int, host_key: Path, authorized: Path) -> Iterator[None]:
    # As the user that logs in, sshd needs no account or folder of its own on the host.
    command = ["unshare", f"--map-user={ORDINARY}", f"--map-group={ORDINARY}", f"{os.environ['CONDA']}/bin/sshd"]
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
