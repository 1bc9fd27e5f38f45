import threading
from http.server import ThreadingHTTPServer

import pytest
from helpers.servers import KEY, Mock

import bailscope
from bailscope.models.served import endpoint


@pytest.fixture(autouse=True)
def environment(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setenv("BAILSCOPE_API_KEY", KEY)
    monkeypatch.setattr(endpoint, "RETRIES", 2)
    monkeypatch.setattr(endpoint, "FIRST_PAUSE_SECONDS", 0)


@pytest.fixture
def server():
    with ThreadingHTTPServer(("127.0.0.1", 0), Mock) as mock:
        mock.requests, mock.keys, mock.url = [], set(), f"http://127.0.0.1:{mock.server_port}/v1"
        mock.handle_error, mock.headers = lambda *_: None, set()
        mock.model = lambda **options: bailscope.load("served", endpoint=mock.url, **options)
        threading.Thread(target=mock.serve_forever, args=[0.01], daemon=True).start()
        yield mock
        mock.shutdown()
