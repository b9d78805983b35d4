"""Tiny packages, as each kind of registry serves them. Each one prints "fetched"."""

import base64
import hashlib
import io
import json
import tarfile
import zipfile

Files = dict[str, bytes]


def tarball(files: dict[str, str]) -> bytes:
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz") as archive:
        for name, text in files.items():
            entry = tarfile.TarInfo(name)
            entry.size = len(text)
            archive.addfile(entry, io.BytesIO(text.encode()))
    return packed.getvalue()


def zipped(files: dict[str, str]) -> bytes:
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w") as archive:
        for name, text in files.items():
            archive.writestr(name, text)
    return packed.getvalue()


def wheel(listing: str = "") -> Files:
    files = {
        "dep.py": "WORD = 'fetched'",
        "dep-1.dist-info/METADATA": "Metadata-Version: 2.1\nName: dep\nVersion: 1\n",
        "dep-1.dist-info/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        "dep-1.dist-info/RECORD": "",
    }
    name = "/dep-1-py3-none-any.whl"
    return {f"{listing}/dep/": f'<a href="{name}">dep</a>'.encode(), name: zipped(files)}


def npm_package(url: str, name: str = "dep", content: bytes | None = None, version: str = "1.0.0") -> Files:
    manifest = {"name": name, "version": version}
    files = {"package/package.json": json.dumps(manifest), "package/index.js": "console.log('fetched')"}
    content = content or tarball(files)
    path = f"/{name}/-/{name.split('/')[-1]}-{version}.tgz"
    digest = base64.b64encode(hashlib.sha512(content).digest()).decode()
    release = {**manifest, "dist": {"tarball": url + path, "integrity": f"sha512-{digest}"}}
    listing = {
        "name": name,
        "dist-tags": {"latest": version},
        "versions": {version: release},
        "time": {version: "2020-01-01T00:00:00Z"},
    }
    return {f"/{name}": json.dumps(listing).encode(), path: content}


def crate(url: str, *, needs_login: bool = False) -> Files:
    content = tarball(
        {
            "demo-dep-1.0.0/Cargo.toml": "[package]\nname = 'demo-dep'\nversion = '1.0.0'",
            "demo-dep-1.0.0/src/lib.rs": 'pub const WORD: &str = "fetched";',
        }
    )
    entry = {
        "name": "demo-dep",
        "vers": "1.0.0",
        "deps": [],
        "features": {},
        "cksum": hashlib.sha256(content).hexdigest(),
    }
    return {
        "/config.json": json.dumps({"dl": url, "auth-required": needs_login}).encode(),
        "/de/mo/demo-dep": json.dumps(entry).encode(),
        "/demo-dep/1.0.0/download": content,
    }


def go_module() -> Files:
    module = {"go.mod": "module example.com/dep\n", "dep.go": 'package dep\nfunc Say() { println("fetched") }'}
    base = "/example.com/dep/@v/v1.0.0"
    return {
        f"{base}.info": b'{"Version": "v1.0.0"}',
        f"{base}.mod": module["go.mod"].encode(),
        f"{base}.zip": zipped({f"example.com/dep@v1.0.0/{name}": text for name, text in module.items()}),
    }


def pom(artifact: str, rest: str) -> str:
    names = f"<groupId>corp</groupId><artifactId>{artifact}</artifactId><version>1</version>"
    return f"<project><modelVersion>4.0.0</modelVersion>{names}{rest}</project>"


def maven_artifacts() -> Files:
    """A parent and a library. The parent names the project, so Maven needs no plugin to show it."""
    parent = pom("parent", "<packaging>pom</packaging><properties><word>fetched</word></properties>")
    files = {
        "/corp/parent/1/parent-1.pom": parent.encode(),
        "/corp/dep/1/dep-1.pom": pom("dep", "").encode(),
        "/corp/dep/1/dep-1.jar": zipped({"word.txt": "fetched"}),
    }
    return files | {f"{path}.sha1": hashlib.sha1(content).hexdigest().encode() for path, content in files.items()}
