"""Running the programs that check.sh has found, and talking to them on loopback."""

import json
import os
import socket
import subprocess
import tempfile
import time
import unittest
import urllib.error
import urllib.parse
import urllib.request
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

Json = dict[str, Any]

ROOT = Path(__file__).resolve().parents[2]
DEPLOY = ROOT / "deploy"
PATIENCE_SECONDS = 90


def program(name: str) -> str:
    return os.environ[name.upper().replace("-", "_") + "_BIN"]


def run(name: str, *args: str | Path, stdin: str = "") -> str:
    """The program's output. It sees none of the user's variables or kubeconfig."""
    with tempfile.TemporaryDirectory() as home:
        done = subprocess.run(
            [program(name), *args],
            input=stdin,
            env={"HOME": home},
            capture_output=True,
            text=True,
            timeout=PATIENCE_SECONDS,
            check=False,
        )
    if done.returncode:
        raise AssertionError(f"{name} {args}:\n{done.stdout}{done.stderr}")
    return done.stdout


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


def fetch(url: str, body: Json | None = None, **query: str | int) -> str:
    request = urllib.request.Request(
        f"{url}?{urllib.parse.urlencode(query)}",
        json.dumps(body).encode() if body else None,
        {"Content-Type": "application/json"} if body else {},
    )
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    try:
        with direct.open(request, timeout=PATIENCE_SECONDS) as answer:
            return str(answer.read().decode())
    except urllib.error.HTTPError as error:
        raise AssertionError(f"{url} {query}: {error.read().decode()}") from None


def ndjson(text: str) -> list[Json]:
    return [json.loads(line) for line in text.splitlines()]


class WithServers(unittest.TestCase):
    """Has a folder and servers that last for all tests of a class."""

    folder: Path
    servers: dict[Path, subprocess.Popen[bytes]]

    @classmethod
    def setUpClass(cls) -> None:
        cls.folder = Path(cls.enterClassContext(tempfile.TemporaryDirectory()))
        cls.servers = {}

    @classmethod
    def start(
        cls, name: str, *args: str | Path, env: Mapping[str, str] | None = None
    ) -> Path:
        """Returns the file that the server's output goes to."""
        log = cls.folder / f"{name}-{len(cls.servers)}.out"
        with log.open("wb") as out:
            server = subprocess.Popen(
                [program(name), *args],
                env=env or {},
                cwd=cls.folder,
                stdin=subprocess.DEVNULL,
                stdout=out,
                stderr=out,
            )
        cls.servers[log] = server
        cls.addClassCleanup(server.wait)
        cls.addClassCleanup(server.kill)
        return log

    @classmethod
    def wait_for(cls, what: str, holds: Callable[[], object]) -> None:
        deadline, problem = time.monotonic() + PATIENCE_SECONDS, ""
        while time.monotonic() < deadline:
            try:
                if holds():
                    return
            except (OSError, AssertionError) as error:
                problem = str(error)
            if any(server.poll() is not None for server in cls.servers.values()):
                break
            time.sleep(0.25)
        logs = [f"== {log.name}\n{log.read_text()[-2000:]}" for log in cls.servers]
        raise AssertionError("\n".join([f"waited in vain for {what}", problem, *logs]))
