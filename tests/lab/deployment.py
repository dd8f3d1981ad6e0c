"""A small cluster that is set up by hand, so that it can be set up wrongly."""

import random
import shutil
import signal
import subprocess
import time
from contextlib import ExitStack, suppress
from pathlib import Path

from cluster import Etcd, Member, RequestError, b64, url

AUTHORITY = """
[ca]
default_ca = own
[own]
database = index.txt
new_certs_dir = .
rand_serial = yes
default_md = sha256
policy = any
unique_subject = no
copy_extensions = copy
[any]
commonName = supplied
"""
NEW_KEY = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes"]


class Deployment:
    """Each member has a loopback address of its own, and etcd's usual ports plus 30,000."""

    def __init__(self, etcd: Etcd, home: Path, out: Path, stack: ExitStack) -> None:
        self.etcd, self.home, self.out, self.stack = etcd, home, out, stack
        self.network = f"127.{random.randrange(1, 255)}.{random.randrange(1, 255)}"
        self.members: list[Member] = []
        self.peer_scheme = "http"
        self.install(etcd)

    def install(self, etcd: Etcd) -> None:
        """Members that start from now on run this binary."""
        (self.home / "etcd").unlink(missing_ok=True)
        (self.home / "etcd").symlink_to(etcd.path)

    def add(self, count: int) -> list[Member]:
        for number in range(len(self.members) + 1, len(self.members) + count + 1):
            host = f"{self.network}.{number + 10}"
            log = self.out / f"m{number}.log"
            addresses = (host, 32379), (host, 32380)
            self.members.append(
                Member(self.etcd, f"cp-{number}", *addresses, log, self.home)
            )
            self.stack.callback(kill, self.members[-1])
        return self.members[-count:]

    def peer_url(self, member: Member) -> str:
        return url(member.peer).replace("http", self.peer_scheme)

    def initial_cluster(self) -> str:
        pairs = (f"{member.name}={self.peer_url(member)}" for member in self.members)
        return "--initial-cluster=" + ",".join(pairs)

    def plan(self, count: int, *flags: str, tls: bool = False) -> list[Member]:
        """The members of a new cluster, not yet started."""
        self.peer_scheme = "https" if tls else "http"
        for member in self.add(count):
            member.flags += [self.initial_cluster(), *flags]
            if tls:
                self.issue(member)
                member.flags += [
                    f"--listen-peer-urls={self.peer_url(member)}",
                    f"--initial-advertise-peer-urls={self.peer_url(member)}",
                    f"--peer-cert-file={member.name}.crt",
                    f"--peer-key-file={member.name}.key",
                    "--peer-trusted-ca-file=ca.crt",
                    "--peer-client-cert-auth",
                ]
        return self.members

    def boot(self, count: int, *flags: str, tls: bool = False) -> list[Member]:
        """A cluster that has served for a while."""
        for member in self.plan(count, *flags, tls=tls):
            member.start()
        for member in self.members:
            member.wait_ready()
        self.run_for(6)
        return self.members

    def run_for(self, seconds: float) -> None:
        """A client writes meanwhile."""
        end = time.monotonic() + seconds
        while time.monotonic() < end:
            with suppress(RequestError):
                put = {"key": b64("/registry/leases/lab/lock"), "value": b64("x")}
                self.members[0].call("kv/put", put, timeout=1)
            time.sleep(0.3)

    def supervise(self, member: Member, attempts: int = 3) -> None:
        """Starts it, and again each time that it exits."""
        for _ in range(attempts):
            member.start()
            self.run_for(3)
            if member.process.poll() is None:
                break
        self.run_for(6)

    def restart_with(self, member: Member, *flags: str) -> None:
        member.stop(signal.SIGTERM)
        member.flags += flags
        self.supervise(member)

    def data(self, member: Member) -> Path:
        return self.home / f"{member.name}.etcd"

    def wipe(self, member: Member) -> None:
        member.stop(signal.SIGTERM)
        shutil.rmtree(self.data(member))

    def issue(self, member: Member, *dates: str) -> None:
        """A peer certificate. On loopback, every connection comes from 127.0.0.1."""
        if not (self.home / "ca.crt").exists():
            (self.home / "ca.conf").write_text(AUTHORITY)
            (self.home / "index.txt").touch()
            own = ["-subj", "/CN=ca", "-keyout", "ca.key", "-out", "ca.crt"]
            self.run("openssl", "req", "-x509", *NEW_KEY, *own)
        self.run(
            *("openssl", "req", "-new", *NEW_KEY, "-subj", f"/CN={member.name}"),
            *("-addext", f"subjectAltName=IP:{member.peer[0]},IP:127.0.0.1"),
            *("-keyout", f"{member.name}.key", "-out", "request.csr"),
        )
        self.run(
            *("openssl", "ca", "-batch", "-notext", "-config", "ca.conf"),
            *("-in", "request.csr"),
            *("-cert", "ca.crt", "-keyfile", "ca.key", "-out", f"{member.name}.crt"),
            *(dates or ("-days", "2")),
        )

    def run(self, *command: str) -> None:
        subprocess.run(command, cwd=self.home, check=True, capture_output=True)


def kill(member: Member) -> None:
    if hasattr(member, "process"):
        member.stop()
