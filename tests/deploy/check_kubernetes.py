"""A real kube-apiserver on a real etcd: it judges the manifests, and the objects' names."""

import json
import time

from api_server import WithApiServer
from check_manifests import STATIC_POD, built, objects
from programs import Json, run
from shipping import CLUSTER, write_pod_log

Resource = tuple[str, str]

# Served, but kept under another resource's keys or not at all.
NOT_STORED = {("events.k8s.io", "events"), ("", "componentstatuses")}
# etcd drops most of a message's lines past 100 in a second. The API server adds its own.
REQUESTS_PER_SECOND = 30


class RealApiServer(WithApiServer):
    # So that every request is logged as slow.
    etcd_flags = ("--experimental-warning-apply-duration=1ns",)
    # Lists and watches then go to etcd.
    api_server_flags = ("--watch-cache=false",)

    def get_slowly(self, path: str) -> bytes:
        time.sleep(1 / REQUESTS_PER_SECOND)
        return self.get(path)

    def apply(self, items: list[Json], *flags: str) -> None:
        run(
            "kubectl",
            f"--server={self.url}",
            f"--token={self.token}admin",
            f"--certificate-authority={self.folder}/apiserver.crt",
            f"--cache-dir={self.folder}/kubectl",
            "apply",
            "--server-side",
            "--validate=strict",
            "--filename=-",
            *flags,
            stdin=json.dumps({"apiVersion": "v1", "kind": "List", "items": items}),
        )

    def dry_run(self, items: list[Json]) -> None:
        self.apply(items, "--dry-run=server", "--warnings-as-errors")

    def prepare_namespace(self, items: list[Json]) -> None:
        """A dry run makes no namespace, and no controller runs to add its account."""
        (namespace,) = [item for item in items if item["kind"] == "Namespace"]
        self.apply([namespace, core("ServiceAccount", namespace["metadata"]["name"])])

    def test_it_accepts_each_kustomization_and_its_pod(self) -> None:
        for name, yaml in built().items():
            with self.subTest(name):
                items = objects(yaml)
                self.prepare_namespace(items)
                self.dry_run([*items, pod_of(items)])

    def test_it_accepts_the_static_pods_mirror(self) -> None:
        (pod,) = objects(STATIC_POD.read_text())
        mirror = {"annotations": {"kubernetes.io/config.mirror": "1"}}
        spec = pod["spec"] | {"nodeName": "cp-1"}
        self.dry_run([pod | {"metadata": pod["metadata"] | mirror, "spec": spec}])

    def test_it_would_refuse_the_daemonset_in_a_restricted_namespace(self) -> None:
        self.prepare_namespace(objects(built()["central"]))
        pod = pod_of(objects(built()["daemonset"]))
        pod["metadata"]["namespace"] = "etcdship-central"
        with self.assertRaisesRegex(AssertionError, "forbidden: violates PodSecurity"):
            self.dry_run([pod])

    def discover(self) -> dict[Resource, str]:
        """The path that lists each stored resource."""
        roots = {"/api/v1": ""}
        for group in json.loads(self.get("/apis"))["groups"]:
            for version in reversed(group["versions"]):
                roots[f"/apis/{version['groupVersion']}"] = group["name"]
        return {
            (group, resource["name"]): f"{root}/{resource['name']}"
            for root, group in roots.items()
            for resource in json.loads(self.get(root))["resources"]
            if "list" in resource["verbs"]
            and (group, resource["name"]) not in NOT_STORED
        }

    def create_objects(self) -> None:
        """Beside what the API server makes itself, those with unusual keys."""
        for yaml in built().values():
            items = objects(yaml)
            self.prepare_namespace(items)
            self.apply(items)
        backend = {"service": {"name": "web", "port": {"number": 80}}}
        ingress = core("Ingress", "default", spec={"defaultBackend": backend})
        self.apply(
            [
                core("Node", ""),
                core("Secret", "default"),
                core("Endpoints", "default"),
                ingress | {"apiVersion": "networking.k8s.io/v1"},
                pod_of(objects(built()["daemonset"])),
                WIDGETS,
            ]
        )
        self.wait_for("the custom resource", lambda: self.get("/apis/example.com/v1"))
        self.apply([core("Widget", "default") | {"apiVersion": "example.com/v1"}])

    def test_the_daemonset_names_objects_as_the_api_does(self) -> None:
        self.create_objects()
        resources, existing = self.discover(), set()
        # The writes may have used up this second's lines.
        time.sleep(1)
        for resource, path in resources.items():
            for item in json.loads(self.get_slowly(path))["items"]:
                namespace = item["metadata"].get("namespace", "")
                name = item["metadata"]["name"]
                existing.add((*resource, namespace, name))
                scope = f"/namespaces/{namespace}" if namespace else ""
                root = path.rpartition("/")[0]
                self.get_slowly(f"{root}{scope}/{resource[1]}/{name}")

        log = self.etcd_log.read_text().rpartition("\n")[0]
        write_pod_log(self.folder / "pods", "cp-1", log)
        loki = self.start_loki_double()
        self.ship("daemonset", LOKI_URL=loki.url, NODE_NAME="cp-1")
        self.wait_for("a heartbeat", lambda: loki.of_type("heartbeat"))
        lines = len(log.splitlines())
        self.wait_for("every line", lambda: len(loki.of_type("log")) == lines)

        records = loki.of_type("log")
        self.assertEqual(
            {(r["cluster_name"], r["node_name"], r["pod_name"]) for r in records},
            {(CLUSTER, "cp-1", "etcd-cp-1")},
        )
        self.assertFalse([r for r in records if "parse_problem" in r])
        requests = [r for r in records if "k8s_resource" in r]
        unserved = {r["request_key"] for r in requests if named(r)[:2] not in resources}
        with self.subTest("each name is a resource of the API"):
            self.assertEqual(unserved, set())
        with self.subTest("each resource of the API is named"):
            self.assertEqual(set(resources) - {named(r)[:2] for r in requests}, set())
        with self.subTest("each object is named"):
            read = {named(r) for r in requests if r.get("k8s_verb") == "get"}
            self.assertEqual(existing - read, set())
        with self.subTest("each that was created exists"):
            made = {named(r) for r in requests if r.get("k8s_verb") == "create"}
            self.assertEqual(made - existing, set())
            self.assertIn(("example.com", "widgets", "default", "default"), made)


def named(record: Json) -> tuple[str, ...]:
    parts = ["group", "resource", "namespace", "name"]
    return tuple(record.get(f"k8s_{part}", "") for part in parts)


def core(kind: str, namespace: str, **rest: object) -> Json:
    metadata = {"name": "default", "namespace": namespace}
    return {"apiVersion": "v1", "kind": kind, "metadata": metadata, **rest}


def pod_of(items: list[Json]) -> Json:
    """What the workload's controller would make. Pod Security is enforced only on pods."""
    (workload,) = [item for item in items if "template" in item.get("spec", {})]
    spec = workload["spec"]["template"]["spec"]
    claims = [
        {"name": claim["metadata"]["name"], "persistentVolumeClaim": {"claimName": "a"}}
        for claim in workload["spec"].get("volumeClaimTemplates", [])
    ]
    spec = spec | {"volumes": spec["volumes"] + claims}
    return core("Pod", workload["metadata"]["namespace"], spec=spec)


WIDGETS: Json = {
    "apiVersion": "apiextensions.k8s.io/v1",
    "kind": "CustomResourceDefinition",
    "metadata": {"name": "widgets.example.com"},
    "spec": {
        "group": "example.com",
        "scope": "Namespaced",
        "names": {"plural": "widgets", "kind": "Widget"},
        "versions": [
            {
                "name": "v1",
                "served": True,
                "storage": True,
                "schema": {"openAPIV3Schema": {"type": "object"}},
            }
        ],
    },
}
