"""The LogQL of the dashboard, the recipes and the rules, on a real Loki with the demo's settings."""

import json
import re
import shutil
import time
from collections import Counter
from collections.abc import Iterable
from datetime import UTC, datetime, timedelta
from functools import partial

import expressions
from programs import DEPLOY, Json, fetch, free_port
from shipping import CLUSTER, WithShipper, recent_outage, write_pod_log

MEMBERS = ["etcd-cp-1", "etcd-cp-2", "etcd-cp-3"]


def ids(records: Iterable[Json]) -> list[str]:
    """Of records or of rows. A compact line has no id, so its time stands for it."""
    return sorted(
        f"{micros(each)} {each['event_name']} {each.get('incident_id')}"
        for each in records
    )


def micros(each: Json) -> int:
    if "time" in each:
        return int(each["time"]) // 1000
    since = datetime.fromisoformat(each["timestamp"]) - datetime.fromtimestamp(0, UTC)
    return since // timedelta(microseconds=1)


def whole(values: dict[str, float]) -> dict[str, int]:
    return {name: int(value) for name, value in values.items()}


def has_line(url: str, line: str) -> bool:
    return line in fetch(url)


class RealLoki(WithShipper):
    codec = "json"
    url: str
    records: list[Json]
    requests: list[Json]
    incident: str

    @classmethod
    def setUpClass(cls) -> None:
        super().setUpClass()
        port = free_port()
        cls.url = f"http://127.0.0.1:{port}"
        config = (DEPLOY / "compose/loki.yaml").read_text()
        config = config.replace(" /etc/loki/", " ./").replace(" /loki", " ./loki")
        (cls.folder / "loki.yaml").write_text(config)
        shutil.copytree(DEPLOY / "loki", cls.folder / "rules/fake")
        cls.start(
            "loki",
            "-config.file=loki.yaml",
            "-server.http-listen-address=127.0.0.1",
            "-server.grpc-listen-address=127.0.0.1",
            f"-server.http-listen-port={port}",
            f"-server.grpc-listen-port={free_port()}",
            "-ruler.evaluation-interval=1s",
        )
        cls.wait_for("Loki", lambda: fetch(f"{cls.url}/ready"))
        cls.wait_for("an alert", lambda: cls.alerts("EtcdshipNoHeartbeats"))

        logs = recent_outage()
        for node, log in logs.items():
            write_pod_log(cls.folder / "pods", node, log)
        double = cls.start_loki_double()
        sink = {"type": "loki", "inputs": ["tagged"], "endpoint": cls.url}
        real = json.dumps(sink | {"encoding": {"codec": cls.codec}})
        telemetry = cls.ship("daemonset", f"  real: {real}\n", LOKI_URL=double.url)
        lines = sum(len(log.splitlines()) for log in logs.values())
        everything = '{job="etcd", record_type="log"}'
        cls.wait_for("every line", lambda: len(cls.lines(everything)) == lines)
        beats = '{record_type="heartbeat"}'
        cls.wait_for("heartbeats", lambda: len(cls.lines(beats)) >= len(MEMBERS))
        settled = 'etcdship_sink_pending_records{component="%s"} 0\n'
        metrics = f"http://{telemetry}/metrics"
        for name in ["real", "loki"]:
            cls.wait_for(name, partial(has_line, metrics, settled % name))
        # The expected rows are worked out from these, with no LogQL.
        cls.records = double.records
        cls.requests = [r for r in cls.records if r.get("request_primary")]
        cls.incident = cls.where(record_type="incident")[-1]["incident_id"]

    @classmethod
    def result(cls, path: str, query: str) -> list[Json]:
        url = f"{cls.url}/loki/api/v1/{path}"
        return list(json.loads(fetch(url, query=query, limit=5000))["data"]["result"])

    @classmethod
    def lines(cls, query: str) -> list[Json]:
        """Each entry's labels and `line`, oldest first."""
        rows = [
            stream["stream"] | {"line": line, "time": int(at)}
            for stream in cls.result("query_range", query)
            for at, line in stream["values"]
        ]
        assert not [row for row in rows if "__error__" in row], query
        return sorted(rows, key=lambda row: row["time"])

    def values(self, query: str, label: str) -> dict[str, float]:
        rows = self.result("query", query)
        return {row["metric"].get(label, ""): float(row["value"][1]) for row in rows}

    @classmethod
    def alerts(cls, name: str) -> list[Json]:
        answer = json.loads(fetch(f"{cls.url}/prometheus/api/v1/alerts"))
        return [a for a in answer["data"]["alerts"] if a["labels"]["alertname"] == name]

    @classmethod
    def where(cls, **fields: str) -> list[Json]:
        return [r for r in cls.records if fields.items() <= r.items()]

    def assert_same(self, got: object, expected: object) -> None:
        self.assertTrue(expected, "the outage has nothing to find")
        self.assertEqual(got, expected)

    def test_the_dashboard(self) -> None:
        query = expressions.in_dashboard("loki", self.incident)
        events = self.where(record_type="incident")

        rows = self.lines(query.pop("Incidents"))
        self.assert_same(
            sorted(r["time"] // 1000 for r in rows), sorted(map(micros, events))
        )
        last = events[-1]["incident"] | {"cluster_name": CLUSTER}
        last |= {"started": last["started_at"], "incident_id": last["id"]}
        steps = expressions.DASHBOARD["panels"][0]["transformations"]
        (grouping,) = [step["options"] for step in steps if step["id"] == "groupBy"]
        for column in grouping["fields"]:
            self.assertEqual(rows[-1][column], last[column])

        critical = self.lines(query.pop("Critical incidents"))
        other = self.lines(query.pop("Other incidents"))
        self.assert_same(ids(critical + other), ids(events))
        for row in critical + other:
            self.assertEqual(row["incident_severity"] == "critical", row in critical)
            self.assertTrue(row["message"] and row["incident_kind"])

        rows = self.lines(query.pop("Leader timeline"))
        self.assertEqual(
            {row["instance"]: row["line"] for row in rows},
            {"etcd-cp-1": "leader", "etcd-cp-2": "follower", "etcd-cp-3": "follower"},
        )

        worst: dict[str, float] = {}
        slow: Counter[str] = Counter()
        for request in self.requests:
            resource = request.get("k8s_resource", "unknown or other")
            worst[resource] = max(worst.get(resource, 0), request["duration_ms"])
            slow[resource] += "slow_request" in request["tags"]
        top = dict(sorted(worst.items(), key=lambda item: -item[1])[:10])
        slowest = self.values(query.pop("Slowest resources"), "k8s_resource")
        self.assert_same(whole(slowest), whole(top))
        self.assert_same(self.values(query.pop("Slow requests"), "k8s_resource"), +slow)

        rows = self.lines(query.pop("Logs of one incident"))
        self.assert_same(ids(rows), ids(self.where(incident_id=self.incident)))
        self.assertRegex("\n".join(r["line"] for r in rows), r"cp-2 slow fdatasync \d")
        unchosen = expressions.in_dashboard("loki")["Logs of one incident"]
        evidence = [r for r in self.records if "incident_id" in r]
        self.assert_same(ids(self.lines(unchosen)), ids(evidence))

        self.assertEqual(self.values(query.pop("Silent members"), "instance"), {})
        self.assertEqual(query, {}, "these queries have no expectation")

    def test_the_recipes(self) -> None:
        query = expressions.in_docs("logql")
        events = self.where(record_type="incident")
        self.assert_same(
            sorted(row["line"] for row in self.lines(query.pop("What happened?"))),
            sorted(f"{event['event_name']}: {event['message']}" for event in events),
        )
        one = query.pop("The lines of one incident")
        self.assert_same(
            ids(self.lines(one.replace("INCIDENT_ID", self.incident))),
            ids(self.where(record_type="log", incident_id=self.incident)),
        )
        self.assert_same(
            ids(self.lines(query.pop("Lines with a tag"))),
            ids(r for r in self.records if "no_leader" in r["tags"]),
        )
        self.assertEqual(
            [
                re.sub(r": \S+", "", row["line"])
                for row in self.lines(query.pop("Who became leader?"))
            ],
            ["etcd-cp-2 became leader at term 2", "etcd-cp-1 became leader at term 3"],
        )
        leases = [r for r in self.requests if r.get("k8s_resource") == "leases"]
        self.assert_same(
            ids(self.lines(query.pop("Leases that took over a second"))),
            ids(r for r in leases if r["duration_ms"] > 1000),
        )
        failed = [r for r in self.requests if "request_failed" in r["tags"]]
        self.assert_same(
            self.values(query.pop("Failed requests by resource"), "k8s_resource"),
            Counter(r.get("k8s_resource", "") for r in failed),
        )
        syncs = [r["duration_ms"] for r in self.records if "slow_disk" in r["tags"]]
        self.assertEqual(
            whole(self.values(query.pop("Whose disk is slow?"), "instance")),
            {"etcd-cp-2": int(max(syncs))},
        )
        heard = self.values(query.pop("Which members are heard from?"), "instance")
        self.assertEqual(sorted(heard), MEMBERS)
        self.assertEqual(query, {}, "these recipes have no expectation")

    def test_the_ruler_notices_a_member_that_fell_silent(self) -> None:
        self.wait_for("calm", lambda: not self.alerts("EtcdshipNoHeartbeats"))
        self.assertEqual(self.alerts("EtcdshipHeartbeatMissing"), [])
        stream = {"job": "etcd", "record_type": "heartbeat"}
        stream |= {"cluster_name": "lab", "instance": "gone"}
        entry = [str(time.time_ns() - 20 * 60 * 10**9), "{}"]
        push = {"streams": [{"stream": stream, "values": [entry]}]}
        fetch(f"{self.url}/loki/api/v1/push", push)
        self.wait_for("the alert", lambda: self.alerts("EtcdshipHeartbeatMissing"))
        (alert,) = self.alerts("EtcdshipHeartbeatMissing")
        self.assertIn("gone in lab", alert["annotations"]["summary"])

    def test_with_a_thousand_clusters_no_panel_fails(self) -> None:
        for cluster in range(1000):
            labels = {"job": "etcd", "record_type": "heartbeat"}
            labels |= {"cluster_name": f"prod-{cluster}"}
            at = time.time_ns() - (1200 if cluster == 7 else 0) * 10**9
            streams = [
                {"stream": labels | {"instance": name}, "values": [[str(at), "{}"]]}
                for name in MEMBERS
            ]
            fetch(f"{self.url}/loki/api/v1/push", {"streams": streams})
        queries = expressions.in_dashboard("loki")
        for query in queries.values():
            self.result("query_range", query)
        silent = self.values(queries["Silent members"], "cluster_name")
        self.assertEqual(list(silent), ["prod-7"])


class RealLokiWithCompactLines(RealLoki):
    codec = "compact"
