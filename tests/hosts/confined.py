"""Run one real host against a mock model, in a network namespace that has only loopback.

`programs.py` starts this under `unshare`. It reads a plan as JSON from stdin and prints the
host's requests as JSON.
"""

import json
import re
import socket
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

HOST_TIMEOUT_SECONDS = 180
# Marks a tool of the host itself. All other tool names are skillkit's.
NATIVE_PREFIX = "native:"


def qualify_tool_name(name, server_prefix):
    if name.startswith(NATIVE_PREFIX):
        return name.removeprefix(NATIVE_PREFIX)
    return server_prefix + name


def build_responses_events(call, call_id, input_tokens):
    item = {"type": "message", "role": "assistant"}
    item["content"] = [{"type": "output_text", "text": "done"}]
    if call:
        name, arguments = call
        item = {"type": "function_call", "call_id": call_id, "arguments": json.dumps(arguments)}
        namespace, _, item["name"] = qualify_tool_name(name, "mcp__skillkit/").rpartition("/")
        if namespace:
            item["namespace"] = namespace
    usage = {"input_tokens": input_tokens, "output_tokens": 1, "total_tokens": input_tokens + 1}
    response = {"id": f"r{call_id}", "usage": usage}
    return [
        {"type": "response.created", "response": response},
        {"type": "response.output_item.done", "item": item},
        {"type": "response.completed", "response": response},
    ]


def build_gemini_events(call, call_id, input_tokens):
    part = {"text": "done"}
    if call:
        name, arguments = call
        part = {
            "functionCall": {"name": qualify_tool_name(name, "mcp_skillkit_"), "args": arguments}
        }
    candidate = {"content": {"role": "model", "parts": [part]}, "finishReason": "STOP"}
    return [{"candidates": [candidate], "usageMetadata": {"promptTokenCount": input_tokens}}]


def build_chat_events(call, call_id, input_tokens):
    delta = {"content": "done"}
    if call:
        name, arguments = call
        function = {
            "name": qualify_tool_name(name, "skillkit_"),
            "arguments": json.dumps(arguments),
        }
        delta = {
            "tool_calls": [{"index": 0, "id": call_id, "type": "function", "function": function}]
        }
    last_choice = {"index": 0, "delta": {}, "finish_reason": "tool_calls" if call else "stop"}
    usage = {"prompt_tokens": input_tokens, "completion_tokens": 1}
    return [{"choices": [{"index": 0, "delta": delta}]}, {"choices": [last_choice], "usage": usage}]


class MockModelHandler(BaseHTTPRequestHandler):
    """Makes the planned tool calls in order, and requests the next page when a result has one."""

    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"])).decode()
        server, call = self.server, None
        request = json.loads(body)
        # Requests for a title or a summary have no tools.
        if request.get("tools") or '"additional_tools"' in body:
            server.requests.append(request)
            latest_result = body.rpartition("<skill_content name=")[2]
            next_page = re.search(r"again with page=(\d+)", latest_result)
            subagent = re.search(r'agent_id\\":\\"([\w-]+)', body)
            if subagent and "timed_out" not in body:  # Codex's subagents run in the background.
                call = "native:multi_agent_v1/wait_agent", {"targets": [subagent[1]]}
            elif next_page and server.last_call:
                name, arguments = server.last_call
                call = name, {**arguments, "page": int(next_page[1])}
            elif server.calls:
                call = server.last_call = server.calls.pop(0)
        if "responses" in self.path:
            build_events = build_responses_events
        else:
            build_events = build_chat_events if "chat" in self.path else build_gemini_events
        # Reporting a full context window in every reply would make OpenCode compact forever.
        input_tokens = server.input_tokens if len(server.requests) == 1 else 1
        events = build_events(call, f"c{len(body)}", input_tokens)
        self.send_response(200)
        if self.path.endswith(":generateContent"):
            self.send_header("Content-Type", "application/json")
            reply = json.dumps(events[0])
        else:
            self.send_header("Content-Type", "text/event-stream")
            reply = "".join(f"data: {json.dumps(event)}\n\n" for event in events)
        self.end_headers()
        self.wfile.write(reply.encode())

    def log_message(self, *args):
        pass


def main():
    plan = json.load(sys.stdin)
    if [name for _, name in socket.if_nameindex()] != ["lo"]:
        sys.exit("refusing to start a host: the network namespace has more than loopback")
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    server = ThreadingHTTPServer(("127.0.0.1", plan["port"]), MockModelHandler)
    server.requests, server.calls, server.last_call = [], plan["calls"], None
    server.input_tokens = plan["input_tokens"]
    threading.Thread(target=server.serve_forever, daemon=True).start()
    process = subprocess.run(
        plan["command"],
        env=plan["env"],
        stdin=subprocess.DEVNULL,
        capture_output=True,
        timeout=HOST_TIMEOUT_SECONDS,
    )
    output = (process.stdout + process.stderr).decode(errors="replace")
    result = {"requests": server.requests, "exit_code": process.returncode, "output": output}
    json.dump(result, sys.stdout)


if __name__ == "__main__":
    main()
