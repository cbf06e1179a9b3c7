"""A server of the older SSE transport: what a model is shown of its results, and the tasks for its tools."""

import json
import queue
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

import etude
from etude.envs.mcp import McpEnv
from etude.envs.mcp.connection import shared

TOOL = {
    "name": "echo",
    "inputSchema": {"type": "object", "properties": {"price": {"multipleOf": 0.01}, "result": {"$ref": "other.json"}}},
    "annotations": {"readOnlyHint": True},
}


class OldServer(BaseHTTPRequestHandler):
    """The protocol of 2024-11-05: a stream that names where to post, and that carries the responses."""

    def do_GET(self):
        self.server.keys.add(self.headers["Authorization"])
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.end_headers()
        self.wfile.write(b"event: endpoint\ndata: /messages?sessionId=1\n\n")
        while response := self.server.responses.get():
            self.wfile.write(f"event: message\ndata: {json.dumps(response)}\n\n".encode())

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.keys.add(self.headers["Authorization"])
        is_message = self.path.startswith("/messages")
        self.send_response(202 if is_message else 405)
        self.end_headers()
        if is_message and "id" in request:
            result = self.result_of(request)
            answer = {"result": result} if result else {"error": {"code": -32602, "message": "Invalid arguments"}}
            self.server.responses.put({"jsonrpc": "2.0", "id": request["id"], **answer})

    def result_of(self, request):
        if request["method"] == "initialize":
            about = {"name": "old", "version": "1"}
            return {"protocolVersion": "2024-11-05", "capabilities": {"tools": {}}, "serverInfo": about}
        if request["method"] == "tools/list":
            return {"tools": self.server.tools}
        return request["params"]["arguments"].get("result")

    def log_message(self, *_):
        pass


@pytest.fixture(params=["sse", "events"])
def old_server(request, monkeypatch):
    monkeypatch.setenv("MCP_API_KEY", "key-of-the-test")
    with ThreadingHTTPServer(("127.0.0.1", 0), OldServer) as server:
        server.responses, server.keys, server.tools = queue.Queue(), set(), [TOOL]
        server.url = f"http://127.0.0.1:{server.server_port}/{request.param}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        shared(server.url).close().result()
        server.responses.put(None)
        server.shutdown()


def texts(*lines):
    return [{"type": "text", "text": line} for line in lines]


LINK = {"type": "resource_link", "uri": "file:///a.md", "name": "a.md", "description": "The plan"}
SHOWN = [
    ({"content": [*texts("Found:"), LINK]}, "Found:\n[link: file:///a.md] a.md, The plan"),
    ({"content": [{"type": "resource", "resource": {"uri": "db://1", "text": "Ann"}}]}, "[resource: db://1] Ann"),
    (
        {"content": [{"type": "resource", "resource": {"uri": "db://2", "blob": "AA==", "mimeType": "image/png"}}]},
        "[resource: db://2] image/png",
    ),
    ({"content": texts("1 order"), "structuredContent": {"ids": [7]}}, '1 order\n{"ids": [7]}'),
    ({"content": [], "structuredContent": {"result": []}}, '{"result": []}'),
    ({"content": texts('{\n "ids": [7]\n}'), "structuredContent": {"ids": [7]}}, '{\n "ids": [7]\n}'),
    ({"content": texts("7"), "structuredContent": {"result": "7"}}, "7"),
    ({"content": texts("a", '{"b": 1}'), "structuredContent": {"result": ["a", {"b": 1}]}}, 'a\n{"b": 1}'),
    ({"content": texts("No"), "structuredContent": {"code": 4}, "isError": True}, 'Error: No\n{"code": 4}'),
]


def test_links_and_structured_content_are_shown_once_over_the_older_transport(old_server):
    policy = etude.ScriptedPolicy([("echo", {"price": 19.99, "result": result}) for result, _ in SHOWN])
    [[episode]] = etude.roll_out(McpEnv, [{"question": "?"}], policy, data=old_server.url, group_size=1, max_turns=20)
    assert [step.result for step in episode.steps] == [shown for _, shown in SHOWN]
    assert old_server.keys == {"Bearer key-of-the-test"}


CLOSED = {"properties": {"result": {"$ref": "#/$defs/result"}}, "required": ["result"], "additionalProperties": False}
DEFINITIONS = {"closed": CLOSED, "result": {"type": "object"}}


@pytest.mark.parametrize("old_server", ["sse"], indirect=True)
@pytest.mark.parametrize("root", [{"$ref": "#/$defs/closed"}, {"allOf": [CLOSED]}, {"oneOf": [CLOSED]}])
def test_tasks_are_written_for_a_tool_whose_root_is_composed_and_closed(old_server, command, server, root):
    old_server.tools = [TOOL | {"inputSchema": {"type": "object", "$defs": DEFINITIONS, **root}}]
    fitting = {"result": {"content": texts("Hello")}}

    def write(request):
        number = len(server.seen)
        written = {"arguments": fitting if number % 2 else {"result": 5}, "user_request": f"Greet guest {number} now"}
        call = {"id": "1", "type": "function", "function": {"name": "write", "arguments": json.dumps(written)}}
        return 200, {"choices": [{"message": {"tool_calls": [call]}, "finish_reason": "tool_calls"}]}

    server.answer = write
    flags = ["--out", "t.jsonl", "--set=options.scenarios=8", "--set=requests=1", "--json"]
    status, written, errors = command("tasks", "mcp", "--data", old_server.url, "--writer", server.policy, *flags)
    assert status == 0, errors
    assert written["reasons"]["it is no request"] == 4
    assert {json.dumps(task["arguments"]) for task in etude.read_tasks("t.jsonl")} == {json.dumps(fitting)}
