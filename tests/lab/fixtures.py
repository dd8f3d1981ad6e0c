#!/usr/bin/env python3
"""Record one of the single-member logs in tests/fixtures/versions."""

import argparse
import signal
import sys
import tempfile
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from cluster import (
    Etcd,
    Json,
    LabError,
    Member,
    RequestError,
    b64,
    free_addresses,
    prefix_range,
    running,
)
from load import update
from scenarios import log_in

LEASE = "/registry/leases/kube-system/kube-scheduler"
POD = "/registry/pods/shop/cart-0"
ODD_KEY = "/app/café/日本/".encode() + b'\x00\x01\xff"q"\\'
PASSWORD = "made-up-root-password"

Request = tuple[str, Json]


def put(key: str | bytes, size: int) -> Request:
    return "kv/put", {"key": b64(key), "value": b64(bytes(size))}


def during_commit(member: Member, requests: Sequence[Request]) -> None:
    """Send requests so that they wait for a slow WAL sync, then a slow commit.

    The backend commits within 100 ms of a write and syncs twice to do so,
    holding the lock that the next write needs in order to be applied.
    """
    with ThreadPoolExecutor(len(requests)) as pool:
        member.call(*put("/warm-up", 1))
        replies = []
        for request in requests:
            replies.append(pool.submit(member.call, *request))
            time.sleep(0.03)
        for reply in replies:
            reply.result()
    time.sleep(1.5)


def slow_requests(member: Member) -> None:
    member.call(*put(LEASE, 420))
    revision = member.call(*put(POD, 3200))["header"]["revision"]
    time.sleep(0.3)
    txn = ("kv/txn", update(POD, revision, 3300))
    get = ("kv/range", {"key": b64(LEASE)})
    page = ("kv/range", prefix_range("/registry/pods") | {"limit": 500})
    with member.slow_disk(250):
        during_commit(member, [txn, get, page])
        during_commit(member, [put(ODD_KEY, 17), ("kv/range", {"key": b64(ODD_KEY)})])


def leak_credentials(member: Member) -> None:
    member.call("auth/user/add", {"name": "root", "password": PASSWORD})
    member.call("auth/role/add", {"name": "root"})
    member.call("auth/user/grant", {"user": "root", "role": "root"})
    member.call("auth/enable", {})
    member.token = log_in(member, "root", PASSWORD)
    with suppress(RequestError):
        replace(member, token="MadeUpStaleToken.5").call(*put(POD, 1))
    with suppress(RequestError):
        log_in(member, "root", "made-up-wrong-password")
    with member.slow_disk(250):
        login = {"name": "root", "password": PASSWORD}
        during_commit(member, [("auth/authenticate", login)])


def lose_database(member: Member) -> None:
    for _ in range(12):
        member.call(*put(POD, 3200))
    time.sleep(0.5)
    member.stop(signal.SIGTERM)
    (member.home / f"{member.name}.etcd/member/snap/db").unlink()
    member.start()
    member.process.wait(timeout=30)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kind", choices=["slow", "auth", "panic"])
    parser.add_argument("etcd", help="the binary to run")
    parser.add_argument("log_format", choices=["zap", "capnslog", "console"])
    parser.add_argument("log", type=Path)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as home:
        etcd, (client, peer) = Etcd(args.etcd), free_addresses(2)
        flags = etcd.log_flags(args.log_format)
        member = Member(etcd, "cp-1", client, peer, args.log, Path(home), flags)
        act = slow_requests
        if args.kind == "auth":
            act = leak_credentials
            member.env["ETCD_ROOT_PASSWORD"] = PASSWORD
            member.flags.append("--bcrypt-cost=4")
        elif args.kind == "panic":
            act = lose_database
            member.flags.append("--snapshot-count=10")
        with running([member], token="fixture"):
            act(member)
            member.stop(signal.SIGTERM)


if __name__ == "__main__":
    try:
        main()
    except (LabError, OSError) as error:
        sys.exit(f"fixtures.py: {error}")
