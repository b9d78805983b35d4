"""A model that follows a script, behind the three APIs that the agents speak."""

import contextlib
import json
import re
import threading
from collections.abc import Iterator
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

Json = dict[str, Any]


@dataclass
class Call:
    """One of ours is found among the agent's tools by the end of its name. Any other is called as written."""

    tool: str
    arguments: Json | str
    is_ours: bool = True


@dataclass
class Conversation:
    script: list[Call]
    # By their full names, each with its schema.
    tools: dict[str, Json] = field(default_factory=dict)
    results: list[str] = field(default_factory=list)
    # Every request, as it came.
    sent: str = ""

    def next_call(self, tools: dict[str, Json], results: list[Any]) -> tuple[str, Json | str] | None:
        """Agents also ask for titles and the like, with no tools."""
        if not tools:
            return None
        self.tools, self.results = tools, [json.dumps(result) for result in results]
        if len(results) >= len(self.script):
            return None
        call = self.script[len(results)]
        ours = (name for name in tools if call.is_ours and "shellfence" in name and name.endswith(call.tool))
        return next(ours, call.tool), call.arguments


def anthropic(talk: Conversation, request: Json) -> list[Json]:
    blocks = [block for turn in request["messages"] if isinstance(turn["content"], list) for block in turn["content"]]
    results = [block["content"] for block in blocks if block["type"] == "tool_result"]
    call = talk.next_call({tool["name"]: tool.get("input_schema", {}) for tool in request.get("tools", [])}, results)
    block: Json = {"type": "text", "text": ""}
    delta = {"type": "text_delta", "text": "Done."}
    if call:
        block = {"type": "tool_use", "id": f"toolu_{len(results)}", "name": call[0], "input": {}}
        delta = {"type": "input_json_delta", "partial_json": json.dumps(call[1])}
    usage = {"input_tokens": 1, "output_tokens": 1}
    message = {"id": f"msg_{len(results)}", "type": "message", "role": "assistant", "content": [], "usage": usage}
    return [
        {"type": "message_start", "message": message | {"model": request["model"]}},
        {"type": "content_block_start", "index": 0, "content_block": block},
        {"type": "content_block_delta", "index": 0, "delta": delta},
        {"type": "content_block_stop", "index": 0},
        {"type": "message_delta", "delta": {"stop_reason": "tool_use" if call else "end_turn"}, "usage": usage},
        {"type": "message_stop"},
    ]


def openai(talk: Conversation, request: Json) -> list[Json]:
    """Codex gives its current models one tool that runs JavaScript, and describes the others in there."""
    results = [item["output"] for item in request["input"] if item.get("type", "").endswith("call_output")]
    groups = [group for item in request["input"] for group in item.get("tools", [])]
    manual = "".join(tool["description"] for group in groups for tool in group["tools"] if tool["name"] == "exec")
    sections = [section.split("`", 1) for section in manual.split("\n### `")[1:]]
    tools = {name: {"properties": re.findall(r"(\w+)\??: ", text.partition("(args: {")[2])} for name, text in sections}
    item: Json = {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "Done."}]}
    if call := talk.next_call(tools, results):
        code = f"text(await tools.{call[0]}({json.dumps(call[1])}))"
        item = {"type": "custom_tool_call", "call_id": f"call_{len(results)}", "name": "exec", "input": code}
    response = {"id": f"resp_{len(results)}"}
    return [
        {"type": "response.created", "response": response},
        {"type": "response.output_item.done", "item": item},
        {"type": "response.completed", "response": response},
    ]


def gemini(talk: Conversation, request: Json) -> list[Json]:
    parts = [part for turn in request["contents"] for part in turn["parts"]]
    results = [part["functionResponse"]["response"] for part in parts if "functionResponse" in part]
    declared = [tool for group in request.get("tools", []) for tool in group.get("functionDeclarations", [])]
    call = talk.next_call({tool["name"]: tool.get("parametersJsonSchema", {}) for tool in declared}, results)
    part = {"functionCall": {"name": call[0], "args": call[1]}} if call else {"text": "Done."}
    return [{"candidates": [{"content": {"role": "model", "parts": [part]}, "finishReason": "STOP"}]}]


@contextlib.contextmanager
def serving(talk: Conversation) -> Iterator[str]:
    """Yields its URL."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            body = self.rfile.read(int(self.headers["Content-Length"])).decode()
            talk.sent += body
            path = self.path.split("?")[0]
            apis = {"/messages": anthropic, "/responses": openai, ":streamGenerateContent": gemini}
            api = next((api for ending, api in apis.items() if path.endswith(ending)), None)
            self.send_response(200 if api else 404)
            self.send_header("Content-Type", "text/event-stream")
            self.end_headers()
            for event in api(talk, json.loads(body)) if api else []:
                name = f"event: {event['type']}\n" if "type" in event else ""
                self.wfile.write(f"{name}data: {json.dumps(event)}\n\n".encode())

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()
