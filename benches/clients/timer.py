"""A plain MCP client for the peers benchmark. `benches/driver/scripted.rs` describes its orders."""

import json
import subprocess
import sys
import time
from typing import Any


def stop(server: subprocess.Popen[bytes] | None) -> None:
    if server:
        server.terminate()
        server.communicate()


def exchange(server: subprocess.Popen[bytes], message: dict[str, Any]) -> dict[str, Any]:
    assert server.stdin and server.stdout
    server.stdin.write(json.dumps(message).encode() + b"\n")
    server.stdin.flush()
    return json.loads(server.stdout.readline()) if "id" in message else {}


server = None
for line in sys.stdin:
    messages = json.loads(line)
    started = time.perf_counter()
    if messages:
        server = server or subprocess.Popen(sys.argv[1:], stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        result = [exchange(server, message) for message in messages][-1]["result"]
        taken = (time.perf_counter() - started) * 1e3
        assert not result.get("isError"), result
        print(taken, len(result["content"][0]["text"].strip()) if result["content"] else 0, flush=True)
    else:
        stop(server)
        server = None
        print(0, 0, flush=True)
stop(server)
