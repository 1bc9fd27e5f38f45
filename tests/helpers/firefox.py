"""Debian's Firefox, over WebDriver BiDi. Playwright drives only a build of its own."""

import json
import shutil
import subprocess
from contextlib import closing, contextmanager
from pathlib import Path

import websocket

from helpers.machine import require


class Tab:
    def __init__(self, socket):
        self._socket = socket
        self.send("session.new", capabilities={})
        self.context = self.send("browsingContext.create", type="tab")["context"]

    def send(self, method, **params):
        self._socket.send(json.dumps({"id": 1, "method": method, "params": params}))
        reply = json.loads(self._socket.recv())
        assert reply["type"] == "success", reply
        return reply["result"]

    def open(self, path, width, height):
        size = {"width": width, "height": height}
        self.send("browsingContext.setViewport", context=self.context, viewport=size)
        self.send(
            "browsingContext.navigate", context=self.context, url=path.as_uri(), wait="complete"
        )
        return self

    def evaluate(self, script):
        asked = f"(async () => JSON.stringify(await ({script}) ?? null))()"
        target = {"context": self.context}
        found = self.send("script.evaluate", expression=asked, target=target, awaitPromise=True)
        assert found["type"] == "success", found
        return json.loads(found["result"]["value"])


@contextmanager
def tab(profile):
    require(
        program := shutil.which("firefox-esr") or shutil.which("firefox"), "no Firefox is installed"
    )
    quiet = {"network.dns.disabled": "true", "app.normandy.enabled": "false"}
    Path(profile, "user.js").write_text(
        "".join(f'user_pref("{n}", {v});\n' for n, v in quiet.items())
    )
    command = [program, "--headless", "--profile", profile, "--remote-debugging-port", "0"]
    with subprocess.Popen(
        command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True
    ) as running:
        try:
            address = next(line for line in running.stderr if "ws://" in line).split()[-1]
            socket = websocket.create_connection(f"{address}/session", 60, suppress_origin=True)
            with closing(socket):
                yield Tab(socket)
        finally:
            running.kill()
