"""The deployed pipelines at work: a kubelet's folder before them, and Loki after."""

import gzip
import json
import re
import threading
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from programs import DEPLOY, ROOT, Json, WithServers, free_port

CLUSTER = "prod-eu"
CRI_PART_BYTES = 16384


def write_pod_log(pods: Path, node: str, log: str) -> None:
    """As containerd writes the standard error of kubeadm's etcd."""
    folder = pods / f"kube-system_etcd-{node}_{'5f' * 16}" / "etcd"
    folder.mkdir(parents=True, exist_ok=True)
    prefix = f"{datetime.now(UTC):%FT%T.%f}000Z stderr ".encode()
    with (folder / "0.log").open("ab") as out:
        for line in log.encode().splitlines():
            while len(line) > CRI_PART_BYTES:
                out.write(prefix + b"P " + line[:CRI_PART_BYTES] + b"\n")
                line = line[CRI_PART_BYTES:]
            out.write(prefix + b"F " + line + b"\n")


def recent_outage() -> dict[str, str]:
    """Each member's log of examples/outage, moved to the last minute."""
    files = sorted((ROOT / "examples/outage").glob("*.log"))
    logs = {f"cp-{n}": file.read_text() for n, file in enumerate(files, 1)}
    time = re.compile(r'(?<="ts":")[^"]+')
    end = datetime.fromisoformat(max(time.findall("".join(logs.values()))))
    shift = datetime.now(UTC) - end - timedelta(seconds=1)

    def moved(match: re.Match[str]) -> str:
        return f"{datetime.fromisoformat(match[0]) + shift:%FT%T.%f}Z"

    return {node: time.sub(moved, log) for node, log in logs.items()}


class WithShipper(WithServers):
    @classmethod
    def ship(cls, base: str, more_sinks: str = "", **variables: str) -> str:
        """Runs a base's pipeline on the folder `pods`. Returns its telemetry's address."""
        pipeline = (DEPLOY / "kubernetes" / base / "pipeline.yaml").read_text()
        # The only change: Loki is sent JSON, which needs no library to read.
        pipeline = pipeline.replace("type: loki", "type: loki\n    compression: gzip")
        pipeline = pipeline.replace("\nsinks:\n", f"\nsinks:\n{more_sinks}")
        (cls.folder / f"{base}.yaml").write_text(pipeline)
        address = f"127.0.0.1:{free_port()}"
        defaults = {
            "STATE_DIR": f"{base}-state",
            "POD_LOGS": str(cls.folder / "pods"),
            "CLUSTER_NAME": CLUSTER,
            "TELEMETRY": address,
            "METRICS_URL": f"http://127.0.0.1:{free_port()}",
        }
        cls.start("etcdship", "run", f"{base}.yaml", env=defaults | variables)
        return address

    @classmethod
    def start_loki_double(cls) -> "LokiDouble":
        loki = LokiDouble()
        threading.Thread(target=loki.serve_forever, daemon=True).start()
        cls.addClassCleanup(loki.server_close)
        cls.addClassCleanup(loki.shutdown)
        return loki


class LokiDouble(ThreadingHTTPServer):
    """Keeps the records that are pushed, and the names of their labels and metadata."""

    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), Push)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.records: list[Json] = []
        self.labels: set[str] = set()
        self.metadata: set[str] = set()

    def of_type(self, record_type: str) -> list[Json]:
        return [r for r in self.records if r["record_type"] == record_type]


class Push(BaseHTTPRequestHandler):
    server: LokiDouble

    def do_POST(self) -> None:
        body = self.rfile.read(int(self.headers["Content-Length"]))
        for stream in json.loads(gzip.decompress(body))["streams"]:
            self.server.labels.update(stream["stream"])
            for _, line, metadata in stream["values"]:
                self.server.metadata.update(metadata)
                self.server.records.append(json.loads(line))
        self.send_response(204)
        self.end_headers()

    def log_message(self, format: str, *args: object) -> None:
        pass
