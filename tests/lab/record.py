#!/usr/bin/env python3
"""Record the logs of a real etcd cluster while one known fault is injected.

A run is start-up, about 6 s of calm, the fault, 6 s more, then SIGKILL. Members
write straight to OUT_DIR/m1.log, m2.log, ..., which can be followed live;
truth.json, written last, says what was done. The disk scenarios need strace and
the right to attach it; the cuts need root.
"""

import argparse
import json
import os
import random
import signal
import sys
import tempfile
import time
from contextlib import ExitStack
from datetime import UTC, datetime
from pathlib import Path

import network
from cluster import Etcd, Json, LabError, Member, free_addresses, running
from load import Load
from scenarios import SCENARIOS, Lab


def now() -> str:
    return datetime.now(UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")


def record(args: argparse.Namespace) -> Json:
    scenario, rng = SCENARIOS[args.scenario], random.Random(args.seed)
    if args.members < scenario.min_members:
        raise LabError(
            f"{args.scenario} needs --members {scenario.min_members} or more"
        )
    etcd = Etcd(args.etcd)
    log_format = args.log_format or etcd.default_format
    flags = [*etcd.log_flags(log_format), *scenario.flags]
    stem = rng.choice(["cp-", "etcd-", "master-", "infra", "node"])
    addresses = free_addresses(2 * args.members)

    with ExitStack() as stack:
        home = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        members = [
            Member(
                etcd,
                name=f"{stem}{number}",
                client=addresses.pop(),
                peer=addresses.pop(),
                log=args.out_dir / f"m{number}.log",
                home=home,
                flags=flags.copy(),
            )
            for number in range(1, args.members + 1)
        ]
        if scenario.cause == "network":
            stack.enter_context(network.namespaces(members))
        stack.enter_context(running(members, token=f"k8s-{rng.getrandbits(24):06x}"))
        lab, load = Lab(members, rng), Load(members, rng.random(), args.rate)
        if scenario.prepare:
            scenario.prepare(lab)
        stack.enter_context(load.running())
        time.sleep(rng.uniform(5, 7))
        start = now()
        culprits, what = scenario.inject(lab)
        end = now()
        time.sleep(6)
        for member in members:
            if member.process.poll() is not None:
                raise LabError(f"{member.name} exited by itself: see {member.log}")

    return {
        "etcd": etcd.version,
        "log_format": log_format,
        "members": [
            {"name": member.name, "id": f"{member.id:x}", "log": member.log.name}
            for member in members
        ],
        "cause": scenario.cause,
        "also_accept": [],
        "culprits": [f"{member.id:x}" for member in culprits],
        "fault": {"what": what, "start": start, "end": end},
        "quorum_lost": load.quorum_lost(),
        "visible": scenario.cause != "healthy",
        "client": load.summary(),
    }


def parse_args() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("scenario", choices=SCENARIOS, metavar="SCENARIO", help="one of %(choices)s")
    add("out_dir", type=Path, metavar="OUT_DIR")
    add(
        "--etcd",
        default=os.environ.get("ETCD_BIN", "etcd"),
        metavar="PATH",
        help="default: $ETCD_BIN, else etcd on PATH",
    )
    add("--members", type=int, default=3, metavar="N", help="default: 3")
    add("--seed", type=int, default=1, help="draws names, timings and severity")
    add("--rate", type=float, default=27, help="requests per second; default: 27")
    add(
        "--log-format",
        choices=["zap", "capnslog", "console"],
        help="default: that of the etcd release (capnslog up to 3.4, then zap)",
    )
    return parser.parse_args()


def main() -> None:
    args = parse_args()
    # Unwind on SIGTERM as on Ctrl-C, so that no etcd outlives the recorder.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    truth = args.out_dir / "truth.json"
    try:
        args.out_dir.mkdir(parents=True, exist_ok=True)
        truth.unlink(missing_ok=True)
        truth.write_text(json.dumps(record(args), indent=2) + "\n")
    except (LabError, OSError) as error:
        sys.exit(f"record.py: {error}")


if __name__ == "__main__":
    main()
