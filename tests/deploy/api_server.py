"""A real kube-apiserver on a real etcd."""

import json
import os
import secrets
import shlex
import ssl
import urllib.request
from pathlib import Path

from programs import Json, fetch, free_port, run
from shipping import WithShipper

USERS = ("admin", "steady", "flooder")
AUDIT_POLICY = {
    "apiVersion": "audit.k8s.io/v1",
    "kind": "Policy",
    "rules": [{"level": "RequestResponse"}],
}


class WithApiServer(WithShipper):
    etcd_flags: tuple[str, ...] = ()
    api_server_flags: tuple[str, ...] = ()
    etcd_url: str
    url: str
    token: str
    etcd_log: Path

    @classmethod
    def setUpClass(cls) -> None:
        super().setUpClass()
        etcd, peer = (f"http://127.0.0.1:{free_port()}" for _ in range(2))
        cls.etcd_url = etcd
        cls.etcd_log = cls.start(
            "etcd",
            "--logger=zap",
            "--log-outputs=stderr",
            *cls.etcd_flags,
            f"--listen-client-urls={etcd}",
            f"--advertise-client-urls={etcd}",
            f"--listen-peer-urls={peer}",
            f"--initial-advertise-peer-urls={peer}",
            f"--initial-cluster=default={peer}",
        )
        cls.wait_for("etcd", lambda: "true" in fetch(f"{etcd}/health"))
        port, cls.token = free_port(), secrets.token_hex()
        cls.url = f"https://127.0.0.1:{port}"
        tokens = (f"{cls.token}{user},{user},1,system:masters\n" for user in USERS)
        (cls.folder / "tokens.csv").write_text("".join(tokens))
        (cls.folder / "audit-policy.json").write_text(json.dumps(AUDIT_POLICY))
        (cls.folder / "accounts.key").write_text(run("openssl", "genrsa", "2048"))
        cls.start(
            "kube-apiserver",
            f"--etcd-servers={etcd}",
            "--bind-address=127.0.0.1",
            "--advertise-address=127.0.0.1",
            "--endpoint-reconciler-type=none",
            f"--secure-port={port}",
            "--cert-dir=.",
            "--token-auth-file=tokens.csv",
            "--authorization-mode=RBAC",
            "--service-account-issuer=test",
            "--service-account-key-file=accounts.key",
            "--service-account-signing-key-file=accounts.key",
            "--service-cluster-ip-range=10.96.0.0/24",
            *cls.api_server_flags,
            # To try alpha resources: --runtime-config=api/all=true
            # --feature-gates=AllAlpha=true,AllBeta=true
            *shlex.split(os.environ.get("KUBE_APISERVER_FLAGS", "")),
        )
        cls.wait_for("kube-apiserver", lambda: cls.get("/readyz") == b"ok")

    @classmethod
    def get(cls, path: str) -> bytes:
        return cls.send("admin", path)

    @classmethod
    def send(cls, user: str, path: str, body: Json | None = None) -> bytes:
        trust = ssl.create_default_context(cafile=cls.folder / "apiserver.crt")
        direct = urllib.request.build_opener(
            urllib.request.ProxyHandler({}), urllib.request.HTTPSHandler(context=trust)
        )
        headers = {
            "Authorization": f"Bearer {cls.token}{user}",
            "Content-Type": "application/json",
        }
        data = json.dumps(body).encode() if body else None
        request = urllib.request.Request(cls.url + path, data, headers)
        with direct.open(request, timeout=30) as answer:
            return bytes(answer.read())
