"""A mock of an OpenAI-compatible server, and real ones, on loopback."""

import json
import math
import socket
import subprocess
import time
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler
from urllib.request import urlopen

KEY = "key-for-these-tests"


def answer(text, ending="stop", likeliest=None, tokens=10, **message):
    choice = {"message": {"role": "assistant", "content": text, **message}, "finish_reason": ending}
    if likeliest:
        listed = [{"token": token, "logprob": math.log(p)} for token, p in likeliest.items()]
        choice["logprobs"] = {"content": [{"top_logprobs": listed}]}
    return 200, {"choices": [choice], "usage": {"prompt_tokens": tokens}}


def failure(status, words="no"):
    return status, {"error": {"message": words}}


class Mock(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.requests.append(request)
        self.server.keys.add(self.headers["Authorization"])
        self.server.headers.update(self.headers.values())
        status, body = self.server.respond(request)
        content = body.encode() if isinstance(body, str) else json.dumps(body).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(content)))
        self.send_header("Retry-After-Ms", "1")
        self.end_headers()
        self.wfile.write(content)

    def log_message(self, *_):
        pass


def last_turn(request):
    return request["messages"][-1]["content"]


@contextmanager
def running(command, log):
    """The address of a server that takes --host and --port."""
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        host, port = free.getsockname()
    command = [*command, "--host", host, "--port", str(port)]
    with log.open("w") as file, subprocess.Popen(command, stdout=file, stderr=file) as child:
        try:
            for _ in range(600):
                assert child.poll() is None, log.read_text()
                with suppress(OSError), urlopen(f"http://{host}:{port}/health", timeout=5):
                    break
                time.sleep(0.2)
            yield f"http://{host}:{port}/v1"
        finally:
            child.kill()
