"""The rules, the dashboard and the recipes, against what the deployed pipelines give."""

import json
import re
import subprocess
import unittest
from collections import Counter
from pathlib import Path

import expressions
from programs import DEPLOY, ROOT, Json, fetch, free_port, ndjson, program, run
from shipping import CLUSTER, LokiDouble, WithShipper, recent_outage, write_pod_log

RULES = DEPLOY / "prometheus/rules.yaml"
FULL_DATABASE = '{"level":"warn","msg":"alarm raised","alarm":"NOSPACE","from":"a1"}'


def words(pattern: str, text: str) -> set[str]:
    return set(re.findall(r"[\w.]+", " ".join(re.findall(pattern, text))))


class Rules(unittest.TestCase):
    def test_promtool_accepts_the_files(self) -> None:
        run("promtool", "check", "rules", RULES)
        for file in ["prometheus/scrape.yaml", "compose/prometheus.yaml"]:
            # Debian builds Prometheus without Kubernetes discovery.
            text = (DEPLOY / file).read_text()
            text = re.sub(r" +kubernetes_sd_configs:\n.*\n", "", text)
            run(
                "promtool", "check", "config", "--syntax-only", "/dev/stdin", stdin=text
            )

    def test_each_rule_fires_when_it_should(self) -> None:
        tests = Path(__file__).with_name("rule-tests.yaml")
        run("promtool", "test", "rules", tests)
        tested = words(r'alertname="(\w+)"', tests.read_text())
        self.assertEqual(tested, set(expressions.in_rules(RULES)))


class TwoTiers(WithShipper):
    """The DaemonSet sends an outage to the central tier, which Prometheus scrapes."""

    loki: LokiDouble
    central: str
    prometheus: str

    @classmethod
    def setUpClass(cls) -> None:
        super().setUpClass()
        cls.loki = cls.start_loki_double()
        logs, pods = recent_outage(), cls.folder / "pods"
        for node, log in logs.items():
            write_pod_log(pods, node, log.splitlines()[0])
        (cls.folder / "token").write_text("a-token\n")
        listen = f"127.0.0.1:{free_port()}"
        crt, key = str(cls.folder / "tls.crt"), str(cls.folder / "tls.key")
        request = "req -x509 -newkey rsa:2048 -nodes -subj /CN=central -addext"
        names = "subjectAltName=IP:127.0.0.1"
        run("openssl", *request.split(), names, "-out", crt, "-keyout", key)
        cls.central = cls.ship(
            "central",
            LISTEN=listen,
            TOKENS_FILE="token",
            TLS_CRT_FILE=crt,
            TLS_KEY_FILE=key,
            LOKI_URL=cls.loki.url,
        )
        cls.ship(
            "daemonset-to-central",
            CENTRAL_URL=f"https://{listen}",
            CA_FILE=crt,
            TOKEN_FILE="token",
        )
        cls.start_prometheus()
        cls.wait_for("heartbeats", lambda: len(cls.loki.of_type("heartbeat")) >= 3)
        logs["cp-1"] += FULL_DATABASE
        for node, log in logs.items():
            write_pod_log(pods, node, log)
        lines = sum(len(log.splitlines()) for log in logs.values())
        cls.wait_for("every line", lambda: len(cls.loki.of_type("log")) == lines)
        alarm = 'etcdship_open_incidents{kind="no_space"} > 0'
        cls.wait_for("the alarm", lambda: cls.series(alarm))
        cls.wait_for("two scrapes", lambda: cls.series("rate(up[1m])"))

    @classmethod
    def start_prometheus(cls) -> None:
        job = {
            "job_name": "etcdship-central",
            "scrape_interval": "1s",
            "static_configs": [{"targets": [cls.central]}],
        }
        config = json.dumps({"scrape_configs": [job]})
        (cls.folder / "prometheus.yml").write_text(config)
        cls.prometheus = f"127.0.0.1:{free_port()}"
        cls.start(
            "prometheus",
            "--config.file=prometheus.yml",
            "--storage.tsdb.path=prometheus",
            f"--web.listen-address={cls.prometheus}",
        )

    @classmethod
    def series(cls, query: str) -> list[dict[str, str]]:
        answer = json.loads(fetch(f"http://{cls.prometheus}/api/v1/query", query=query))
        return [row["metric"] for row in answer["data"]["result"]]

    def test_promtool_accepts_the_live_metrics(self) -> None:
        metrics = fetch(f"http://{self.central}/metrics")
        self.assertIn("etcdship_slow_requests_total{", metrics)
        run("promtool", "check", "metrics", stdin=metrics)

    def test_the_alarm_meets_the_rule_that_pages(self) -> None:
        rule = expressions.in_rules(RULES)["EtcdIncidentCritical"]
        self.assertEqual(self.series(rule), [{"cluster_name": CLUSTER}])

    def test_each_metric_and_label_of_the_rules_exists(self) -> None:
        for rule in RULES.read_text().split("- alert: ")[1:]:
            used = words(r"by \((.*?)\)", rule) | words(r'(\w+)[=!]~?=?"', rule)
            used |= words(r"\$labels\.(\w+)", rule)
            for metric in words(r"etcdship_\w+|\bup(?=\{)", rule):
                with self.subTest(metric):
                    labels = {name for row in self.series(metric) for name in row}
                    self.assertLessEqual(used | {"__name__"}, labels)

    def test_each_promql_panel_has_data_and_the_labels_of_its_legend(self) -> None:
        queries = expressions.in_dashboard("prometheus")
        for panel in expressions.DASHBOARD["panels"]:
            legend = words(r"\{\{(\w+)\}\}", json.dumps(panel))
            for title in [t for t in queries if t.startswith(panel["title"])]:
                with self.subTest(title):
                    (labels,) = self.series(queries[title])
                    self.assertLessEqual(legend, set(labels))

    def test_each_label_field_event_and_tag_in_logql_exists(self) -> None:
        fields = {name for record in self.loki.records for name in record}
        for event in self.loki.of_type("incident"):
            fields |= {f"incident_{name}" for name in event["incident"]}
        explained = set(run("etcdship", "explain").split())
        queries = expressions.in_dashboard("loki") | expressions.in_docs("logql")
        queries |= expressions.in_rules(DEPLOY / "loki/rules.yaml")
        for title, query in queries.items():
            with self.subTest(title):
                selectors = " ".join(re.findall(r"\{job=.*?\}", query))
                self.assertLessEqual(words(r"(\w+)=", selectors), self.loki.labels)
                known = self.loki.labels | self.loki.metadata | {"__error__"}
                known |= fields | {"msg"} if "| json | logfmt" in query else set()
                self.assertLessEqual(words(r"=(incident_\w+)", query), known)
                known |= words(r"label_format (\w+)=", query)
                used = words(r"(?:\||and) (\w+) ?[=!>]", query)
                used |= words(r"by \((.*?)\)", query) | words(r"unwrap (\w+)", query)
                self.assertLessEqual(used | words(r" \.(\w+)", query), known)
                names = words(r"\)\?(\w+)\(", query)
                for events in re.findall(r'event_name=~?"raft\.(.*?)"', query):
                    names |= {f"raft.{name}" for name in words(r"\w+", events)}
                self.assertLessEqual(names, explained)


class JqRecipes(WithShipper):
    def rows(self, recipe: str) -> list[list[str]]:
        names = 'etcdship() { "$0" "$@"; }; jq() { command "$JQ_BIN" "$@"; }\n'
        script = ["bash", "-euo", "pipefail", "-c", names + recipe, program("etcdship")]
        output = subprocess.check_output(script, cwd=self.folder, text=True)
        return [line.split("\t") for line in output.splitlines()]

    def test_each_gives_the_expected_rows(self) -> None:
        (self.folder / "examples").symlink_to(ROOT / "examples")
        rows = {title: self.rows(r) for title, r in expressions.in_docs("sh").items()}
        records: list[Json] = ndjson((self.folder / "records.ndjson").read_text())
        requests = [r for r in records if r.get("request_primary")]

        self.assertEqual(
            [float(row[0]) for row in rows.pop("The five slowest requests")],
            sorted((r["duration_ms"] for r in requests), reverse=True)[:5],
        )
        slow = [r for r in requests if "slow_request" in r["tags"]]
        self.assertEqual(
            {name: int(n) for n, name in rows.pop("Slow requests by resource")},
            Counter(r.get("k8s_resource", "unknown or other") for r in slow),
        )
        self.assertEqual(
            [row[1:] for row in rows.pop("Each leader")], [["2", "cp-2"], ["3", "cp-1"]]
        )
        self.assertEqual(
            [row[1:3] for row in rows.pop("The last word on each incident")],
            [["warning", "slow_disk"]],
        )
        self.assertEqual(
            [json.loads(row[0]) for row in rows.pop("Without duplicates")], records
        )
        self.assertEqual(rows, {}, "these recipes have no expectation")
