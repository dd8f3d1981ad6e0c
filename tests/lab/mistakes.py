#!/usr/bin/env python3
"""Record the logs of a real etcd while an operator makes one known mistake.

Members write to OUT_DIR/m1.log, m2.log, ..., and truth.json says what a report
should find. Whatever still runs is killed at the end, or with --hold once
standard input ends.
"""

import argparse
import json
import os
import shutil
import signal
import socket
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from pathlib import Path

from cluster import Etcd, LabError, Member, RequestError, b64, url
from deployment import Deployment

EXPIRED = ("-startdate", "20200101000000Z", "-enddate", "20200201000000Z")
EXISTING = "--initial-cluster-state=existing"
CALM, WARNING, CRITICAL = "ok info", "warning", "critical"

Make = Callable[[Deployment], None]


@dataclass(frozen=True)
class Mistake:
    make: Make
    reason: str
    severities: str
    # A useful summary has one of these.
    words: tuple[str, ...]


MISTAKES: dict[str, Mistake] = {}


def mistake(reason: str, severities: str, *words: str) -> Callable[[Make], Make]:
    def register(make: Make) -> Make:
        MISTAKES[make.__name__] = Mistake(make, reason, severities, words)
        return make

    return register


def other_etcd() -> Etcd:
    return Etcd(os.environ.get("OTHER_ETCD_BIN", "OTHER_ETCD_BIN"))


def add_member(site: Deployment, peer_url: str | None = None) -> Member:
    (new,) = site.add(1)
    site.members[0].call(
        "cluster/member/add", {"peerURLs": [peer_url or url(new.peer)]}
    )
    new.flags += [site.initial_cluster(), EXISTING]
    return new


@mistake("port_in_use", CRITICAL, "32379")
def client_port_taken(site: Deployment) -> None:
    (member,) = site.boot(1)
    member.stop(signal.SIGTERM)
    site.stack.enter_context(socket.create_server(member.client))
    site.supervise(member)


@mistake("port_in_use", WARNING, "32381")
def metrics_port_taken(site: Deployment) -> None:
    member = site.boot(3)[2]
    address = (member.client[0], 32381)
    site.stack.enter_context(socket.create_server(address))
    site.restart_with(member, f"--listen-metrics-urls={url(address)}")


@mistake("bad_flag", WARNING, "heartbeat-interval")
def flag_value_with_unit(site: Deployment) -> None:
    site.restart_with(site.boot(3)[2], "--heartbeat-interval=100ms")


@mistake("bad_flag", CRITICAL, "election-timeout")
def election_timeout_too_short(site: Deployment) -> None:
    for member in site.plan(3, "--election-timeout=200"):
        site.supervise(member, attempts=1)


@mistake("bad_flag", CRITICAL, "etcd.yaml")
def config_file_missing(site: Deployment) -> None:
    site.restart_with(site.boot(1)[0], "--config-file=/etc/etcd/etcd.yaml")


@mistake("filesystem_error", CRITICAL, "not a directory")
def data_dir_is_a_file(site: Deployment) -> None:
    (member,) = site.plan(1)
    site.data(member).touch()
    site.supervise(member)


@mistake("data_dir_locked", "warning critical", "lock")
def second_process(site: Deployment) -> None:
    (first,) = site.boot(1)
    (spare,) = site.add(1)
    site.members[1] = second = replace(spare, name=first.name)
    second.flags += [f"--initial-cluster={second.name}={url(second.peer)}"]
    second.start()
    site.stack.callback(second.stop)
    site.run_for(14)


@mistake("initial_cluster_mismatch", WARNING, "initial-advertise-peer-urls")
def own_url_mistyped(site: Deployment) -> None:
    *others, member = site.plan(3)
    for other in others:
        other.start()
    member.flags += [f"--initial-advertise-peer-urls=http://{member.peer[0]}:32388"]
    site.supervise(member)


@mistake("initial_cluster_mismatch", WARNING, "member add")
def joined_without_add(site: Deployment) -> None:
    site.boot(3)
    (new,) = site.add(1)
    new.flags += [site.initial_cluster(), EXISTING]
    site.supervise(new)


@mistake("peers_never_started", CRITICAL, "existing")
def first_member_set_to_join(site: Deployment) -> None:
    site.supervise(site.plan(3, EXISTING)[0])


@mistake("peers_never_started", WARNING, "cp-3", ".13")
def third_never_started(site: Deployment) -> None:
    for member in site.plan(3)[:2]:
        member.start()
    site.run_for(20)


@mistake("added_member_never_started", WARNING, ".14")
def fourth_never_started(site: Deployment) -> None:
    site.boot(3)
    add_member(site)
    site.run_for(20)


@mistake("wrong_peer_url", WARNING, "32388")
def peer_port_changed(site: Deployment) -> None:
    member = site.boot(3)[2]
    member.stop(signal.SIGTERM)
    member.peer = (member.peer[0], 32388)
    site.supervise(member)
    site.run_for(36)


@mistake("already_bootstrapped", WARNING, "bootstrapped")
def wiped_member(site: Deployment) -> None:
    member = site.boot(3)[2]
    site.wipe(member)
    site.supervise(member)


@mistake("lost_raft_log", WARNING, "raft log")
def wiped_member_rejoins(site: Deployment) -> None:
    members = site.boot(3)
    status = members[0].call("maintenance/status", {})
    member = next(it for it in members[1:] if it.id != int(status["leader"]))
    site.wipe(member)
    member.flags += [EXISTING]
    site.supervise(member)


@mistake("member_removed", WARNING, "removed")
def removed_member_restarted(site: Deployment) -> None:
    first, _, member = site.boot(3)
    with suppress(RequestError):
        first.call("cluster/member/remove", {"ID": str(member.id)})
    site.run_for(4)
    member.stop()
    site.supervise(member)


@mistake("stale_members", CRITICAL, "cp-2", ".12")
def only_one_comes_back(site: Deployment) -> None:
    members = site.boot(3)
    for member in members:
        member.stop(signal.SIGTERM)
        member.log.unlink()
    site.supervise(members[0])
    site.run_for(10)


@mistake("certificate_expired", WARNING, "expired")
def one_certificate_expired(site: Deployment) -> None:
    member = site.boot(3, tls=True)[2]
    site.issue(member, *EXPIRED)
    site.restart_with(member)


@mistake("certificate_expired", CRITICAL, "expired")
def all_certificates_expired(site: Deployment) -> None:
    for member in site.plan(3, tls=True):
        site.issue(member, *EXPIRED)
        member.start()
    site.run_for(12)


@mistake("certificate_file_missing", WARNING, "cp-3.key")
def peer_key_missing(site: Deployment) -> None:
    member = site.boot(3, tls=True)[2]
    (site.home / "cp-3.key").unlink()
    site.restart_with(member)


@mistake("certificate_unreadable", WARNING, "pem")
def certificate_emptied(site: Deployment) -> None:
    member = site.boot(3, tls=True)[2]
    (site.home / "empty.crt").touch()
    site.restart_with(member, "--peer-cert-file=empty.crt")


@mistake("certificate_wrong_name", CRITICAL, "allowed-cn")
def name_not_allowed(site: Deployment) -> None:
    for member in site.plan(3, "--peer-cert-allowed-cn=etcd", tls=True):
        member.start()
    site.run_for(12)


@mistake("certificate_file_missing", CRITICAL, "https")
def https_without_certificate(site: Deployment) -> None:
    (member,) = site.boot(1)
    listen = url(member.client).replace("http", "https")
    site.restart_with(member, f"--listen-client-urls={listen}")


@mistake("scheme_mismatch", WARNING, "http")
def peer_tls_dropped(site: Deployment) -> None:
    member = site.boot(3, tls=True)[2]
    site.restart_with(member, f"--listen-peer-urls={url(member.peer)}")
    site.run_for(10)


@mistake("damaged_files", "warning critical", "damaged", "invalid")
def database_overwritten(site: Deployment) -> None:
    member = site.boot(3)[2]
    member.stop(signal.SIGTERM)
    with (site.data(member) / "member/snap/db").open("r+b") as database:
        database.write(bytes(8192))
    site.supervise(member)


@mistake("snapshot_file_missing", "warning critical", "database file")
def database_deleted(site: Deployment) -> None:
    member = site.boot(3, "--snapshot-count=5")[2]
    member.stop(signal.SIGTERM)
    (site.data(member) / "member/snap/db").unlink()
    site.supervise(member)


@mistake("already_bootstrapped", WARNING, "bootstrapped")
def wal_folder_deleted(site: Deployment) -> None:
    member = site.boot(3)[2]
    member.stop(signal.SIGTERM)
    shutil.rmtree(site.data(member) / "member/wal")
    site.supervise(member)


@mistake("restart_loop", "warning critical", "restart")
def stopped_again_and_again(site: Deployment) -> None:
    member = site.boot(3)[2]
    for _ in range(5):
        member.stop(signal.SIGTERM)
        member.start()
        site.run_for(4)


@mistake("quota_exceeded", CRITICAL, "quota")
def quota_filled(site: Deployment) -> None:
    first = site.boot(3, "--quota-backend-bytes=8000000")[0]
    with suppress(RequestError):
        for _ in range(200):
            first.call("kv/put", {"key": b64("big"), "value": b64(bytes(300_000))})
    site.run_for(3)


@mistake("version_downgrade", CRITICAL, "downgrade", "newer")
def older_binary(site: Deployment) -> None:
    (member,) = site.boot(1)
    site.install(other_etcd())
    site.restart_with(member)


@mistake("version_skip", "warning critical", "version")
def binary_two_versions_newer(site: Deployment) -> None:
    member = site.boot(3)[2]
    site.install(other_etcd())
    site.restart_with(member)
    site.run_for(10)


@mistake("started_empty", WARNING, "cp-l.etcd")
def data_dir_mistyped(site: Deployment) -> None:
    site.restart_with(site.boot(1)[0], "--data-dir=cp-l.etcd")


@mistake("killed", CRITICAL)
def killed_one_after_another(site: Deployment) -> None:
    for member in site.boot(3):
        member.stop()
        time.sleep(0.4)
    time.sleep(12)
    for member in site.members:
        member.start()
    site.run_for(8)


@mistake("clean_restore", CALM + " warning")
def restored_from_snapshot(site: Deployment) -> None:
    first = site.boot(3)[0]
    site.run(
        "etcdctl", f"--endpoints={url(first.client)}", "snapshot", "save", "backup.db"
    )
    for member in site.members:
        site.wipe(member)
        time.sleep(1.5)
    for member in site.members:
        site.run(
            *("etcdctl", "snapshot", "restore", "backup.db", site.initial_cluster()),
            *(f"--name={member.name}", f"--data-dir={site.data(member)}"),
            f"--initial-advertise-peer-urls={url(member.peer)}",
            "--initial-cluster-token=restored",
        )
        member.start()
    site.run_for(8)


@mistake("clean_restart", CALM)
def rolling_restart(site: Deployment) -> None:
    for member in site.boot(3, tls=True):
        member.stop(signal.SIGTERM)
        member.start()
        member.wait_ready()
        site.run_for(6)


@mistake("clean_join", CALM)
def member_joins(site: Deployment) -> None:
    site.boot(3)
    new = add_member(site)
    site.run_for(8)
    site.supervise(new)


@mistake("clean_first_boot", CALM)
def slow_first_boot(site: Deployment) -> None:
    for member in site.plan(3, tls=True):
        member.start()
        site.run_for(12)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "mistake", choices=MISTAKES, metavar="MISTAKE", help="one of %(choices)s"
    )
    parser.add_argument("out_dir", type=Path, metavar="OUT_DIR")
    parser.add_argument(
        "--etcd",
        default=os.environ.get("ETCD_BIN", "etcd"),
        help="default: $ETCD_BIN. A change of version also needs $OTHER_ETCD_BIN",
    )
    parser.add_argument("--hold", action="store_true", help="leave the members running")
    args = parser.parse_args()
    # Unwind on SIGTERM as on Ctrl-C, so that no etcd outlives the recorder.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    made = MISTAKES[args.mistake]
    args.out_dir.mkdir(parents=True, exist_ok=True)
    try:
        with ExitStack() as stack:
            home = Path(stack.enter_context(tempfile.TemporaryDirectory()))
            site = Deployment(Etcd(args.etcd), home, args.out_dir, stack)
            made.make(site)
            truth = {
                "etcd": site.etcd.version,
                "reason": made.reason,
                "severity": made.severities.split(),
                "must_mention": made.words,
                "visible": True,
            }
            (args.out_dir / "truth.json").write_text(json.dumps(truth, indent=2) + "\n")
            if args.hold:
                sys.stdin.read()
            # All at once, or the survivors would log the first one's death.
            for member in site.members:
                if hasattr(member, "process"):
                    member.process.send_signal(signal.SIGSTOP)
    except (LabError, OSError) as error:
        sys.exit(f"mistakes.py: {error}")


if __name__ == "__main__":
    main()
