"""A light imitation of what a Kubernetes API server asks of etcd."""

import itertools
import random
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial

from cluster import Json, Member, RequestError, b64, prefix_range

NAMESPACES = ["shop", "payments", "search", "monitoring", "billing", "media"]
APPS = ["cart", "checkout", "api", "worker", "frontend", "indexer", "redis"]
CUSTOM_RESOURCES = [
    "cert-manager.io/certificates",
    "argoproj.io/applications",
    "monitoring.coreos.com/servicemonitors",
]


def update(key: str, revision: str, size: int) -> Json:
    """The txn by which Kubernetes writes an object it last saw at `revision`."""
    return {
        "compare": [{"key": b64(key), "target": "MOD", "mod_revision": revision}],
        "success": [{"request_put": {"key": b64(key), "value": b64(bytes(size))}}],
        "failure": [{"request_range": {"key": b64(key)}}],
    }


@dataclass(frozen=True)
class Outcome:
    write: bool
    ok: bool
    start: float
    end: float


class Load:
    """Sends requests at a steady rate, however slowly they are answered."""

    def __init__(self, members: Sequence[Member], seed: float, rate: float) -> None:
        self.members = members
        self.random = rng = random.Random(seed)
        self.rate = rate
        self.outcomes: list[Outcome] = []
        self.revisions: dict[str, str] = {}
        self.done = threading.Event()
        self.namespaces = rng.sample(NAMESPACES, 3)
        names = [
            f"{namespace}/{app}"
            for namespace in self.namespaces
            for app in rng.sample(APPS, 2)
        ]
        self.leases = [
            "/registry/leases/kube-system/kube-scheduler",
            "/registry/leases/kube-system/kube-controller-manager",
            *(f"/registry/leases/kube-node-lease/node-{n}" for n in range(1, 5)),
        ]
        self.pods = [f"/registry/pods/{name}-{n}" for name in names for n in range(2)]
        resource = rng.choice(CUSTOM_RESOURCES)
        self.custom = [f"/registry/{resource}/{name}" for name in names]

    @contextmanager
    def running(self) -> Iterator[None]:
        thread = threading.Thread(target=self.run)
        thread.start()
        try:
            yield
        finally:
            self.done.set()
            thread.join()

    def run(self) -> None:
        for write in itertools.cycle([True, False, False]):
            if self.done.wait(self.random.uniform(0.5, 1.5) / self.rate):
                return
            member = self.random.choice(self.members)
            request = self.next_write(member) if write else self.next_read(member)
            threading.Thread(
                target=self.time, args=(request, write), daemon=True
            ).start()

    def next_write(self, member: Member) -> Callable[[], object]:
        kinds = [(self.leases, 420), (self.pods, 3200), (self.custom, 1500)]
        keys, size = self.random.choices(kinds, weights=[6, 3, 1])[0]
        size += self.random.randrange(size // 4)
        return partial(self.write, member, self.random.choice(keys), size)

    def next_read(self, member: Member) -> Callable[[], object]:
        rng = self.random
        counted = rng.choice(["pods", "leases", "secrets", "minions", "events"])
        get = {"key": b64(rng.choice(self.leases + self.pods + self.custom))}
        page = prefix_range(f"/registry/pods/{rng.choice(self.namespaces)}")
        count = prefix_range(f"/registry/{counted}")
        reads: list[Callable[[], object]] = [
            partial(member.call, "kv/range", get),
            partial(member.call, "kv/range", page | {"limit": 500}),
            partial(member.call, "kv/range", count | {"count_only": True}),
            partial(member.send, "/health"),
        ]
        return rng.choices(reads, weights=[6, 2, 1, 1])[0]

    def write(self, member: Member, key: str, size: int) -> None:
        reply = member.call("kv/txn", update(key, self.revisions.get(key, "0"), size))
        if reply.get("succeeded"):
            self.revisions[key] = reply["header"]["revision"]
        else:
            current = reply["responses"][0]["response_range"].get("kvs")
            self.revisions[key] = current[0]["mod_revision"] if current else "0"

    def time(self, request: Callable[[], object], write: bool) -> None:
        start, ok = time.monotonic(), True
        try:
            request()
        except RequestError:
            ok = False
        if not self.done.is_set():
            self.outcomes.append(Outcome(write, ok, start, time.monotonic()))

    def write_gaps(self) -> list[tuple[float, float]]:
        """The spans in which no write was acknowledged."""
        acknowledged = [o.end for o in self.outcomes if o.write and o.ok]
        ends = [o.end for o in self.outcomes]
        return list(itertools.pairwise(sorted([min(ends), *acknowledged, max(ends)])))

    def quorum_lost(self) -> bool:
        failed = [o for o in self.outcomes if o.write and not o.ok]
        return any(
            end - start > 1 and any(o.start < end and o.end > start for o in failed)
            for start, end in self.write_gaps()
        )

    def summary(self) -> Json:
        ok = sum(outcome.ok for outcome in self.outcomes)
        gap = max(end - start for start, end in self.write_gaps())
        return {
            "ok": ok,
            "failed": len(self.outcomes) - ok,
            "longest_write_gap_s": round(gap, 2),
        }
