"""What can be checked in deploy/ without a server."""

import json
import re
import shutil
import tempfile
import unittest
from functools import cache
from pathlib import Path

from programs import DEPLOY, ROOT, Json, ndjson, run

STATIC_POD = DEPLOY / "kubeadm/etcdship.yaml"


@cache
def built() -> dict[str, str]:
    """Each kustomization's output. A component is built by the one that uses it."""
    return {
        file.parent.name: run("kustomize", "build", file.parent)
        for file in sorted(DEPLOY.rglob("kustomization.yaml"))
        if "kind: Component" not in file.read_text()
    }


@cache
def objects(yaml: str) -> list[Json]:
    to_json = ["patch", "--local", "--type=merge", "--patch={}", "--filename=-"]
    return ndjson(run("kubectl", *to_json, '-o=jsonpath={@}{"\\n"}', stdin=yaml))


def pods() -> dict[str, Json]:
    found = {"kubeadm": objects(STATIC_POD.read_text())[0]["spec"]}
    for name, yaml in built().items():
        (workload,) = [o for o in objects(yaml) if "template" in o.get("spec", {})]
        found[name] = workload["spec"]["template"]["spec"]
    return found


def shipper(pod: Json) -> Json:
    (container,) = [c for c in pod["containers"] if c["name"].startswith("etcdship")]
    return dict(container)


class Manifests(unittest.TestCase):
    def test_each_pipeline_is_valid_and_passes_its_tests(self) -> None:
        files = sorted(DEPLOY.rglob("pipeline.yaml"))
        run("etcdship", "validate", *files)
        run("etcdship", "test", *files)
        for file in files:
            self.assertIn("\ntelemetry:", file.read_text(), file)

    def test_each_pod_gets_a_tested_pipeline_and_only_variables_that_it_reads(
        self,
    ) -> None:
        tested = {file.read_text() for file in DEPLOY.rglob("pipeline.yaml")}
        for name, pod in pods().items():
            with self.subTest(name):
                given = {variable["name"] for variable in shipper(pod)["env"]}
                data = {}
                for item in objects(built()[name]) if name != "kubeadm" else []:
                    data.update(item.get("data", {}))
                copied = (DEPLOY / "kubernetes/daemonset/pipeline.yaml").read_text()
                pipeline = data.pop("pipeline.yaml") if data else copied
                self.assertIn(pipeline, tested)
                read = set(re.findall(r"\$\{(\w+)", pipeline))
                self.assertLessEqual(given | set(data), read)
                # Any other default is a stand-in, such as localhost.
                paths = dict(re.findall(r"\$\{(\w+):-(/[^}]*)", pipeline))
                self.assertEqual(read - given - set(data), set(paths))
                mounts = [mount["mountPath"] for mount in shipper(pod)["volumeMounts"]]
                for path in [*paths.values(), shipper(pod)["args"][1]]:
                    self.assertTrue(any(map(Path(path).is_relative_to, mounts)), path)

    def test_each_shipper_has_least_privilege_and_lasting_state(self) -> None:
        for name, pod in pods().items():
            with self.subTest(name):
                container = shipper(pod)
                self.assertIs(pod["automountServiceAccountToken"], False)
                self.assertEqual(
                    container["securityContext"],
                    {
                        "allowPrivilegeEscalation": False,
                        "readOnlyRootFilesystem": True,
                        "capabilities": {"drop": ["ALL"]},
                    },
                )
                self.assertIn("memory", container["resources"]["limits"])
                mounts = container["volumeMounts"]
                writable = [m["mountPath"] for m in mounts if not m.get("readOnly")]
                self.assertEqual(writable, ["/var/lib/etcdship"])
                self.assertFalse([v for v in pod["volumes"] if "emptyDir" in v])

    def test_the_sidecar_cannot_hold_up_or_restart_etcd(self) -> None:
        pod = pods()["etcd-with-sidecar"]
        self.assertNotIn("initContainers", pod)
        self.assertEqual([c["name"] for c in pod["containers"]], ["etcd", "etcdship"])
        self.assertFalse([key for key in shipper(pod) if key.endswith("Probe")])
        # With a hash in its name, an edit would roll the StatefulSet.
        pipeline = {"name": "etcdship-pipeline", "optional": True}
        self.assertEqual([v["configMap"] for v in pod["volumes"]], [pipeline])
        settings = {"configMapRef": {"name": "etcdship-settings"}}
        self.assertEqual(shipper(pod)["envFrom"], [settings])

    def test_no_token_is_sent_in_the_clear_and_no_pod_shows_its_incidents(self) -> None:
        self.assertIn("CENTRAL_URL: https://", built()["daemonset-to-central"])
        for file in DEPLOY.rglob("pipeline.yaml"):
            pipeline = file.read_text()
            self.assertEqual("\n    auth:" in pipeline, "\n    tls:" in pipeline, file)
            self.assertNotIn("remote_incidents", pipeline)

    def test_the_static_pod_needs_no_api_server(self) -> None:
        pod = pods()["kubeadm"]
        self.assertNotRegex(json.dumps(pod), "configMap|secret|serviceAccount")
        self.assertTrue(all("hostPath" in volume for volume in pod["volumes"]))
        self.assertTrue(pod["hostNetwork"])

    def test_the_image_has_the_crates_versions(self) -> None:
        version = run("etcdship", "--version").split()[1]
        for pod in pods().values():
            self.assertEqual(shipper(pod)["image"], f"etcdship:{version}")
        (rust,) = re.findall('rust-version = "(.*)"', (ROOT / "Cargo.toml").read_text())
        self.assertIn(f"FROM rust:{rust}-", (DEPLOY / "Dockerfile").read_text())

    def test_the_overlays_in_the_manual_build(self) -> None:
        pages = [ROOT / "docs/deploy.md", ROOT / "docs/alerts.md"]
        text = "".join(page.read_text() for page in pages)
        blocks = re.findall("```yaml\n(.*?)```", text, re.DOTALL)
        overlays = [block for block in blocks if "../deploy/kubernetes/" in block]
        self.assertEqual(len(overlays), 4)
        folder = Path(self.enterContext(tempfile.TemporaryDirectory()))
        (folder / "deploy").symlink_to(DEPLOY)
        (folder / "mine").mkdir()
        shutil.copy(DEPLOY / "kubernetes/etcd-with-sidecar/etcd.yaml", folder / "mine")
        for overlay in overlays:
            (folder / "mine/kustomization.yaml").write_text(overlay)
            yaml = run("kustomize", "build", folder / "mine")
            self.assertRegex(yaml, "CLUSTER_NAME: prod-eu|ALERTMANAGER_URL: .*example")
            self.assertIn("image: registry.example.com/etcdship:", yaml)

    def test_the_daemonset_is_scheduled_whatever_the_role_labels_value(self) -> None:
        pod = pods()["daemonset"]
        self.assertNotIn("nodeSelector", pod)
        (required,) = pod["affinity"]["nodeAffinity"].values()
        terms = [term["matchExpressions"] for term in required["nodeSelectorTerms"]]
        keys = [f"node-role.kubernetes.io/{role}" for role in ["control-plane", "etcd"]]
        self.assertEqual(terms, [[{"key": key, "operator": "Exists"}] for key in keys])

    def test_links_into_dockers_folder_resolve_in_the_pod(self) -> None:
        folder = "/var/lib/docker/containers"
        for name in ["daemonset", "daemonset-to-central", "kubeadm"]:
            pod = pods()[name]
            mounts = shipper(pod)["volumeMounts"]
            (mount,) = [m for m in mounts if m["mountPath"] == folder]
            (volume,) = [v for v in pod["volumes"] if v["name"] == mount["name"]]
            self.assertEqual(volume["hostPath"]["path"], folder)

    def test_the_scrape_config_keeps_a_reachable_port_of_every_pod(self) -> None:
        scrape = (DEPLOY / "prometheus/scrape.yaml").read_text()
        (kept,) = re.findall("regex: (.*)", scrape)
        for name, pod in pods().items():
            with self.subTest(name):
                container = shipper(pod)
                (port,) = [
                    port["containerPort"]
                    for port in container["ports"]
                    if re.fullmatch(kept, f"{container['name']};{port['name']}")
                ]
                address = {"name": "TELEMETRY", "value": f"0.0.0.0:{port}"}
                self.assertIn(address, container["env"])

    def test_the_demo_is_valid_and_stays_on_loopback(self) -> None:
        file = DEPLOY / "compose/compose.yaml"
        demo = json.loads(run("docker-compose", "-f", file, "config", "--format=json"))
        for service in demo["services"].values():
            for volume in service.get("volumes", []):
                if volume["type"] == "bind":
                    self.assertTrue(Path(volume["source"]).exists(), volume)
            for port in service.get("ports", []):
                self.assertEqual(port["host_ip"], "127.0.0.1")
        build = demo["services"]["etcdship"]["build"]
        self.assertTrue(Path(build["context"], build["dockerfile"]).exists())
