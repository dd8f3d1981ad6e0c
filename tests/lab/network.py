"""A private network with a namespace per member, whose links can be cut.

The recorder moves into a new namespace and routes between the members, so
nothing here touches the host's network. Needs root, iproute2 and util-linux.
"""

import ctypes
import subprocess
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

from cluster import LabError, Member

CLONE_NEWNET = 0x40000000
SUBNET = "198.51.100"  # reserved for documentation
ROUTER = f"{SUBNET}.1"


def ip(command: str, launcher: Sequence[str] = ()) -> None:
    subprocess.run([*launcher, "ip", *command.split()], check=True)


@contextmanager
def namespaces(members: Sequence[Member]) -> Iterator[None]:
    """Give each member its own host. Enter this before starting any thread."""
    if ctypes.CDLL(None).unshare(CLONE_NEWNET) != 0:
        raise LabError("cannot create a network namespace; try as root")
    Path("/proc/sys/net/ipv4/ip_forward").write_text("1")
    with ExitStack() as stack:
        for number, member in enumerate(members, 11):
            # The shell keeps the namespace alive until its input is closed.
            holder = subprocess.Popen(
                ["unshare", "--net", "sh", "-c", "echo; read _"],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
            )
            stack.enter_context(holder)
            assert holder.stdout is not None
            holder.stdout.readline()
            host, link = f"{SUBNET}.{number}", f"veth{number}"
            member.client, member.peer = (host, 2379), (host, 2380)
            member.launcher = ["nsenter", f"--target={holder.pid}", "--net"]
            ip(f"link add {link} type veth peer name eth0 netns {holder.pid}")
            ip(f"address add {ROUTER} peer {host} dev {link}")
            ip(f"link set {link} up")
            ip(f"address add {host} peer {ROUTER} dev eth0", member.launcher)
            ip("link set lo up", member.launcher)
            ip("link set eth0 up", member.launcher)
            ip(f"route add {SUBNET}.0/24 via {ROUTER}", member.launcher)
        yield


@contextmanager
def cut(victim: Member, peers: Sequence[Member]) -> Iterator[None]:
    """Silently drop packets between the victim and its peers; clients get through."""
    rules = [
        f"from {source.peer[0]} to {target.peer[0]} blackhole"
        for peer in peers
        for source, target in ((victim, peer), (peer, victim))
    ]
    for rule in rules:
        ip(f"rule add {rule}")
    yield
    for rule in rules:
        ip(f"rule delete {rule}")
