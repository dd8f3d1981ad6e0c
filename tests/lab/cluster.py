"""Real etcd processes, and a client for their HTTP gateway."""

import base64
import http.client
import json
import os
import shutil
import signal
import socket
import subprocess
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

Json = dict[str, Any]
Address = tuple[str, int]


class LabError(Exception):
    """The recording cannot go on."""


class RequestError(LabError):
    """A request was refused, timed out or found nobody listening."""


def b64(data: str | bytes) -> str:
    return base64.b64encode(data.encode() if isinstance(data, str) else data).decode()


def prefix_range(prefix: str) -> Json:
    return {"key": b64(prefix + "/"), "range_end": b64(prefix + "0")}


def url(address: Address) -> str:
    return f"http://{address[0]}:{address[1]}"


def free_addresses(count: int) -> list[Address]:
    with ExitStack() as held:
        servers = [socket.create_server(("127.0.0.1", 0)) for _ in range(count)]
        return [held.enter_context(server).getsockname() for server in servers]


class Etcd:
    """An etcd binary, and what differs between its releases."""

    def __init__(self, command: str) -> None:
        found = shutil.which(command)
        if found is None:
            raise LabError(f"{command}: not found; use --etcd or set ETCD_BIN")
        self.path = Path(found).absolute()
        banner = subprocess.check_output([self.path, "--version"], text=True, env={})
        self.version = banner.split()[2]
        self.minor = int(self.version.split(".")[1])
        self.api = {2: "/v3alpha", 3: "/v3beta"}.get(self.minor, "/v3")
        self.default_format = "zap" if self.minor >= 5 else "capnslog"

    def log_flags(self, log_format: str) -> list[str]:
        if log_format == self.default_format:
            return []
        if log_format == "zap" and self.minor == 4:
            return ["--logger=zap", "--log-outputs=stderr"]
        if log_format == "console" and self.minor >= 6:
            return ["--log-format=console"]
        raise LabError(f"etcd {self.version} cannot log as {log_format}")


@dataclass(eq=False)
class Member:
    etcd: Etcd
    name: str
    client: Address
    peer: Address
    log: Path
    home: Path
    flags: list[str] = field(default_factory=list)
    env: dict[str, str] = field(default_factory=dict)
    launcher: Sequence[str] = ()
    id: int = 0
    token: str = ""
    process: subprocess.Popen[bytes] = field(init=False)

    def start(self) -> None:
        # etcd logs its command line: a link on PATH and a relative data
        # directory keep this machine's paths out of the recording.
        command = [
            *self.launcher,
            "etcd",
            f"--name={self.name}",
            f"--data-dir={self.name}.etcd",
            f"--listen-client-urls={url(self.client)}",
            f"--advertise-client-urls={url(self.client)}",
            f"--listen-peer-urls={url(self.peer)}",
            f"--initial-advertise-peer-urls={url(self.peer)}",
            *self.flags,
        ]
        env = {"PATH": f"{self.home}:{os.defpath}", "TZ": "UTC", **self.env}
        with self.log.open("ab") as log:
            self.process = subprocess.Popen(command, cwd=self.home, env=env, stderr=log)

    def stop(self, how: signal.Signals = signal.SIGKILL) -> None:
        self.process.send_signal(how)
        self.process.wait()

    def send(self, path: str, body: Json | None = None, timeout: int = 5) -> bytes:
        headers = {"Grpc-Timeout": f"{timeout}S"}
        if self.token:
            headers["Authorization"] = self.token
        method, data = ("GET", None) if body is None else ("POST", json.dumps(body))
        link = http.client.HTTPConnection(*self.client, timeout=timeout + 0.5)
        try:
            with closing(link):
                link.request(method, path, data, headers)
                response = link.getresponse()
                reply = response.read()
        except (OSError, http.client.HTTPException) as error:
            raise RequestError(f"{self.name}{path}: {error}") from error
        if response.status != http.HTTPStatus.OK:
            raise RequestError(f"{self.name}{path}: {reply.decode()}")
        return reply

    def call(self, method: str, body: Json, timeout: int = 5) -> Json:
        reply: Json = json.loads(self.send(f"{self.etcd.api}/{method}", body, timeout))
        return reply

    def wait_ready(self) -> None:
        deadline = time.monotonic() + 30
        while self.process.poll() is None and time.monotonic() < deadline:
            try:
                status = self.call("maintenance/status", {}, timeout=1)
            except RequestError:
                time.sleep(0.1)
            else:
                self.id = int(status["header"]["member_id"])
                return
        raise LabError(f"{self.name} did not start: see {self.log}")

    @contextmanager
    def slow_disk(self, delay_ms: int) -> Iterator[None]:
        """Delay every sync. Go makes raw system calls, so LD_PRELOAD cannot."""
        calls = "fsync,fdatasync"
        command = ["strace", "-fqq", "-o", os.devnull, f"--attach={self.process.pid}"]
        command += [f"--trace={calls}", f"--inject={calls}:delay_enter={delay_ms}ms"]
        with subprocess.Popen(command) as tracer:
            try:
                time.sleep(0.1)
                if tracer.poll() is not None:
                    raise LabError("strace could not attach to etcd; try as root")
                yield
            finally:
                tracer.terminate()


@contextmanager
def running(members: Sequence[Member], token: str) -> Iterator[None]:
    """Start the members as a new cluster, and kill them on the way out."""
    (members[0].home / "etcd").symlink_to(members[0].etcd.path)
    peers = ",".join(f"{member.name}={url(member.peer)}" for member in members)
    with ExitStack() as stack:
        for member in members:
            member.flags += [
                f"--initial-cluster={peers}",
                f"--initial-cluster-token={token}",
            ]
            member.log.write_bytes(b"")
            member.start()
            stack.callback(member.stop)
        for member in members:
            member.wait_ready()
        try:
            yield
        finally:
            # All at once, or the survivors would log the first one's death.
            for member in members:
                member.process.send_signal(signal.SIGSTOP)
