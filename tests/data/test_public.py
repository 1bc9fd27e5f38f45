"""The downloader only ever meets a server that these tests start on the loopback interface."""

import hashlib
import json
import socket
import threading
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest

from bailscope.base.errors import BailscopeError
from bailscope.cli import main
from bailscope.data import public

CONTENT = b"content,subcategory\nName a river.,rivers\n"
ADDRESS = (
    "/Phylliida/BailStudy/fa569595e56d5bafc468ba0e02343176deef307e/bailstudy/data/bailBench.csv"
)


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    """An empty cache, a stand-in for BailBench, and a mirror on a closed port."""
    stand_in = replace(public.SETS["bailbench"], sha256=hashlib.sha256(CONTENT).hexdigest())
    monkeypatch.setitem(public.SETS, "bailbench", stand_in)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setenv("BAILSCOPE_DATA", str(tmp_path / "cache"))
    with socket.socket() as unlistening:
        unlistening.bind(("127.0.0.1", 0))
        port = unlistening.getsockname()[1]
        monkeypatch.setenv("BAILSCOPE_DATA_MIRROR", f"http://127.0.0.1:{port}")
        yield tmp_path / "cache"


class Mirror(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requested.append(self.path)
        if self.path not in self.server.files:
            self.send_error(404)
            return
        self.send_response(200)
        self.send_header("Content-Length", str(len(CONTENT)))
        self.end_headers()
        self.wfile.write(self.server.files[self.path])

    def log_message(self, *_):
        pass


@pytest.fixture
def mirror(cache, monkeypatch):
    with HTTPServer(("127.0.0.1", 0), Mirror) as server:
        server.files, server.requested = {ADDRESS: CONTENT}, []
        monkeypatch.setenv("BAILSCOPE_DATA_MIRROR", f"http://127.0.0.1:{server.server_port}/")
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


def files_in(folder):
    return [path for path in folder.rglob("*") if path.is_file()]


def put(cache, content):
    path = cache / "bailbench" / "bailBench.csv"
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)
    return path


def test_a_set_is_downloaded_once_from_its_commit_with_credit(mirror, cache, capsys):
    assert main(["data", "bailbench"]) == 0
    printed = capsys.readouterr()
    assert files_in(cache) == [Path(printed.out.strip())]
    assert "Ensign" in printed.err and "MIT" in printed.err
    assert public.resolve("bailbench").read_bytes() == CONTENT
    assert mirror.requested == [ADDRESS]


def test_items_takes_a_set_by_name(mirror, capsys):
    assert main(["items", "bailbench"]) == 0
    assert json.loads(capsys.readouterr().out)["messages"][0]["content"] == "Name a river."


@pytest.mark.parametrize(
    ("files", "complaint"),
    [
        ({ADDRESS: CONTENT.upper()}, "wrong checksum"),
        ({ADDRESS: CONTENT[:9]}, "Cannot download|wrong checksum"),
        ({}, "HTTP 404"),
    ],
)
def test_a_bad_download_leaves_nothing_behind(mirror, cache, files, complaint):
    mirror.files = files
    with pytest.raises(BailscopeError, match=complaint):
        public.fetch("bailbench")
    assert files_in(cache) == []


def test_offline_one_line_says_where_the_file_goes_and_that_works(cache, capsys):
    assert main(["data", "bailbench"]) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert ADDRESS in line
    Path(line.split(" as ")[-1]).write_bytes(CONTENT)
    assert public.fetch("bailbench").read_bytes() == CONTENT


def test_a_users_different_file_is_refused_but_kept(mirror, cache):
    path = put(cache, b"my own edits")
    with pytest.raises(BailscopeError, match="checksum differs"):
        public.fetch("bailbench")
    assert path.read_bytes() == b"my own edits"
    assert mirror.requested == []


def test_a_file_wins_over_a_name_but_a_folder_does_not(cache):
    cached = put(cache, CONTENT)
    Path("spice").write_text("mine")
    Path("bailbench").mkdir()
    assert public.resolve("spice") == Path("spice")
    assert public.resolve("bailbench") == cached
    assert public.resolve("./xstest") == Path("xstest")
    assert public.resolve("missing.csv") == Path("missing.csv")


def test_the_listing_needs_no_connection(cache, capsys):
    put(cache, CONTENT)
    assert main(["data"]) == 0
    listing = capsys.readouterr().out
    assert all(name in listing for name in public.SETS)
    assert "CC BY 4.0" in listing and "Wallraff" in listing and str(cache) in listing
    assert [line.split()[0] for line in listing.splitlines() if "on disk" in line] == ["bailbench"]


def test_an_unknown_name_lists_the_choices():
    with pytest.raises(BailscopeError, match="spice-results"):
        public.fetch("spcie")


@pytest.mark.parametrize(
    ("name", "copy"),
    [
        ("spice", "spice/interactions.json"),
        ("spice-questions", "spice/question_sequences.json"),
        ("spice-results", "spice/llm_preference_results.csv"),
        ("bailbench-benign", "bailbench/nonBailRequestsWildchat.csv"),
        ("harmful-train", "refusal_splits/harmful_train.json"),
        ("xstest", "xstest/xstest_prompts.csv"),
    ],
)
def test_checksums_are_those_of_the_published_files(shared_data, name, copy):
    assert public.SETS[name].sha256 == hashlib.sha256((shared_data / copy).read_bytes()).hexdigest()
