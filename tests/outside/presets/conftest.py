import os
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path

import pytest
from mocks import COMPANY, COMPANY_ADDRESS, Authority
from project import ORDINARY, Project, write


@pytest.fixture(scope="session")
def tools() -> Iterator[Path]:
    """Stands in for the resolver and the user database, and puts the programs where an ordinary user can run them."""
    assert os.getpid() == 1, "start these tests with ./run, which keeps their mounts from the host"
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        folder.chmod(0o755)
        stand_ins = {
            "hosts": f"127.0.0.1 localhost registry.test {os.uname().nodename}\n{COMPANY_ADDRESS} {COMPANY}\n",
            "nsswitch.conf": "hosts: files\n",
            "passwd": f"root:x:0:0::/root:/bin/sh\ngit:x:{ORDINARY}:{ORDINARY}::/:/bin/sh\n",
        }
        write(folder, stand_ins)
        for file in stand_ins:
            subprocess.check_call(["mount", "--bind", folder / file, f"/etc/{file}"])
        subprocess.check_call(["ip", "link", "set", "lo", "up"])
        subprocess.check_call(["ip", "address", "add", COMPANY_ADDRESS, "dev", "lo"])
        shutil.copy(os.environ["SHELLFENCE"], folder / "shellfence")
        (folder / "go").mkdir()
        subprocess.check_call(["mount", "--bind", "-r", f"{os.environ['TOOLS']}/conda/go", folder / "go"])
        yield folder
        subprocess.check_call(["umount", "--lazy", folder / "go"])


@pytest.fixture(scope="session")
def authority(tools: Path) -> Authority:
    made = Authority(tools / "certificate.pem", tools / "key.pem")
    names = ["-subj", f"/CN={COMPANY}", "-addext", f"subjectAltName=DNS:{COMPANY}"]
    files = ["-keyout", str(made.key), "-out", str(made.certificate)]
    subprocess.check_call(["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", *names, *files])
    return made


@pytest.fixture
def project(tools: Path) -> Project:
    return Project(Path(tempfile.mkdtemp(dir=tools)), tools)
