"""The faults. Each injects one, repairs it, and says who was hit and how."""

import random
import signal
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

import network
from cluster import Json, LabError, Member, RequestError, b64, prefix_range

BULK = "/registry/configmaps/ci"


@dataclass
class Lab:
    members: Sequence[Member]
    random: random.Random

    def leader(self) -> Member:
        status = self.members[0].call("maintenance/status", {})
        for member in self.members:
            if member.id == int(status.get("leader", 0)):
                return member
        raise LabError("the cluster lost its leader before the fault")

    def others(self, member: Member) -> list[Member]:
        return [other for other in self.members if other is not member]

    def pick(self, role: str) -> tuple[Member, str]:
        """The leader or a follower, and what to call it in a sentence."""
        leader = self.leader()
        if len(self.members) == 1:
            return leader, "the only member"
        if role == "leader":
            return leader, "the leader"
        return self.random.choice(self.others(leader)), "one follower"

    def duration(self) -> int:
        return self.random.randint(8, 12)

    def ticks(self, interval: float) -> Iterator[None]:
        """Yield again and again, for as long as a fault lasts."""
        deadline = time.monotonic() + self.duration()
        while time.monotonic() < deadline:
            yield
            time.sleep(interval)


Fault = tuple[Sequence[Member], str]


def healthy(lab: Lab) -> Fault:
    time.sleep(5)
    return [], "No fault."


def crash(victims: Sequence[Member], who: str, seconds: int) -> Fault:
    for victim in victims:
        victim.stop()
    time.sleep(seconds)
    for victim in victims:
        victim.start()
    return victims, f"{who.capitalize()} was killed and restarted {seconds} s later."


def killed(role: str, lab: Lab) -> Fault:
    victim, who = lab.pick(role)
    return crash([victim], who, lab.random.randint(5, 7))


def quorum_lost(lab: Lab) -> Fault:
    victims = lab.random.sample(lab.others(lab.leader()), (len(lab.members) + 1) // 2)
    return crash(victims, f"each of {len(victims)} followers", lab.duration())


def frozen_leader(lab: Lab) -> Fault:
    victim, who = lab.pick("leader")
    frozen, awake = lab.random.randrange(300, 700, 50), lab.random.randrange(20, 60, 10)
    for _ in lab.ticks(awake / 1000):
        victim.process.send_signal(signal.SIGSTOP)
        time.sleep(frozen / 1000 * lab.random.uniform(0.7, 1.3))
        victim.process.send_signal(signal.SIGCONT)
    what = f"frozen for about {frozen} ms at a time, with {awake} ms to run in between"
    return [victim], f"{who.capitalize()} was {what}."


def slow_disk(role: str, delays_ms: range, lab: Lab) -> Fault:
    victim, who = lab.pick(role)
    delay = lab.random.choice(delays_ms)
    with victim.slow_disk(delay):
        time.sleep(lab.duration())
    return [victim], f"Every fsync of {who} took {delay} ms longer."


def cut_off(role: str, lab: Lab) -> Fault:
    victim, who = lab.pick(role)
    with network.cut(victim, lab.others(victim)):
        time.sleep(lab.duration())
    return [victim], f"{who.capitalize()} was cut off from its peers."


def bulk_put(number: int, size: int) -> Json:
    return {"key": b64(f"{BULK}/build-{number}"), "value": b64(bytes(size))}


def fill(lab: Lab) -> None:
    """Store about 75 MB, slowly enough for no request to be logged."""
    leader = lab.leader()
    for first in range(0, lab.random.randint(55_000, 65_000), 125):
        puts = [{"request_put": bulk_put(first + n, 1200)} for n in range(125)]
        leader.call("kv/txn", {"success": puts})
        time.sleep(0.02)


def expensive_request(lab: Lab) -> Fault:
    victim, who = lab.pick(lab.random.choice(["leader", "follower"]))
    for _ in lab.ticks(0.3):
        with suppress(RequestError):
            victim.send(f"{victim.etcd.api}/kv/range", prefix_range(BULK), timeout=30)
    return [victim], f"A client kept listing about 60000 objects of 1.2 kB from {who}."


def defrag(lab: Lab) -> Fault:
    for member in lab.members:
        member.call("maintenance/defragment", {}, timeout=60)
        time.sleep(lab.random.uniform(1, 3))
    return lab.members, "Each member in turn defragmented its database."


def no_space(lab: Lab) -> Fault:
    leader, size = lab.leader(), lab.random.randint(150_000, 300_000)
    for number, _ in enumerate(lab.ticks(0.1)):
        with suppress(RequestError):
            leader.call("kv/put", bulk_put(number, size))
    revision = leader.call("kv/deleterange", prefix_range(BULK))["header"]["revision"]
    leader.call("kv/compaction", {"revision": revision, "physical": True})
    time.sleep(0.5)
    for member in lab.members:
        member.call("maintenance/defragment", {})
    for alarm in leader.call("maintenance/alarm", {"action": "GET"})["alarms"]:
        leader.call("maintenance/alarm", alarm | {"action": "DEACTIVATE"})
    repair = "delete, compact, defrag and alarm disarm"
    return lab.members, f"A client filled the 4 MiB quota; later came {repair}."


def log_in(member: Member, name: str, password: str) -> str:
    reply = member.call("auth/authenticate", {"name": name, "password": password})
    return str(reply["token"])


def enable_auth(lab: Lab) -> None:
    leader = lab.leader()
    for name in ("root", "backup"):
        leader.call("auth/user/add", {"name": name, "password": "made-up"})
    leader.call("auth/role/add", {"name": "root"})
    leader.call("auth/user/grant", {"user": "root", "role": "root"})
    leader.call("auth/enable", {})
    token = log_in(leader, "root", "made-up")
    for member in lab.members:
        member.token = token


def auth_failure(lab: Lab) -> Fault:
    victim, who = lab.pick("follower")
    for _ in lab.ticks(lab.random.uniform(0.2, 0.6)):
        with suppress(RequestError):
            log_in(victim, "backup", "outdated")
    return [victim], f"A client kept logging in to {who} with an old password."


def permission_denied(lab: Lab) -> Fault:
    victim, who = lab.pick("follower")
    as_backup = replace(victim, token=log_in(victim, "backup", "made-up"))
    for _ in lab.ticks(lab.random.uniform(0.2, 0.6)):
        with suppress(RequestError):
            as_backup.call("kv/put", bulk_put(0, 200))
    return [victim], f"A user without a role kept trying to write through {who}."


def rolling_restart(lab: Lab) -> Fault:
    for member in lab.random.sample(lab.members, len(lab.members)):
        member.stop(signal.SIGTERM)
        time.sleep(lab.random.uniform(0.5, 2))
        member.start()
        member.wait_ready()
        time.sleep(lab.random.uniform(2, 4))
    return lab.members, "Each member in turn was stopped with SIGTERM and restarted."


def move_leader(lab: Lab) -> Fault:
    leader, (heir, _) = lab.leader(), lab.pick("follower")
    leader.call("maintenance/transfer-leadership", {"targetID": str(heir.id)})
    return [leader, heir], "Leadership was handed over with move-leader."


@dataclass(frozen=True)
class Scenario:
    cause: str
    inject: Callable[[Lab], Fault]
    min_members: int = 1
    prepare: Callable[[Lab], None] | None = None
    flags: Sequence[str] = ()


# etcd logs a sync only if it takes over 1 s; over 2 s, every election timeout passes.
MILD, SEVERE, STALLED = (
    range(200, 600, 50),
    range(1100, 1800, 100),
    range(2100, 2800, 100),
)
# At the default cost, hashing a password is itself a slow request.
AUTH = partial(Scenario, "auth_failure", prepare=enable_auth, flags=["--bcrypt-cost=4"])
DISK = partial(Scenario, "slow_disk")

SCENARIOS = {
    "healthy": Scenario("healthy", healthy),
    "leader_killed": Scenario("member_down", partial(killed, "leader")),
    "follower_killed": Scenario("member_down", partial(killed, "follower"), 3),
    "quorum_lost": Scenario("member_down", quorum_lost, 3),
    "frozen_leader": Scenario("cpu_starvation", frozen_leader),
    "mild_disk_leader": DISK(partial(slow_disk, "leader", MILD)),
    "mild_disk_follower": DISK(partial(slow_disk, "follower", MILD), 3),
    "slow_disk_leader": DISK(partial(slow_disk, "leader", SEVERE)),
    "slow_disk_follower": DISK(partial(slow_disk, "follower", SEVERE), 3),
    "stalled_disk_leader": DISK(partial(slow_disk, "leader", STALLED)),
    "leader_cut": Scenario("network", partial(cut_off, "leader"), 3),
    "follower_cut": Scenario("network", partial(cut_off, "follower"), 3),
    "expensive_request": Scenario("expensive_request", expensive_request, prepare=fill),
    "no_space": Scenario("no_space", no_space, flags=["--quota-backend-bytes=4194304"]),
    "auth_failure": AUTH(auth_failure),
    "permission_denied": AUTH(permission_denied),
    "rolling_restart": Scenario("planned", rolling_restart),
    "move_leader": Scenario("planned", move_leader, 3),
    "defrag": Scenario("planned", defrag, prepare=fill),
}
