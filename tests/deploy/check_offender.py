"""A client floods a real kube-apiserver, beside one that is always busy."""

import json
import threading
import time
from pathlib import Path

from api_server import WithApiServer
from programs import Json, ndjson

SECRETS = "/api/v1/namespaces/default/secrets"
BODY = "c2VjcmV0IGJvZHkh"
CALM_SECONDS = 30


class Offender(WithApiServer):
    api_server_flags = (
        "--audit-policy-file=audit-policy.json",
        "--audit-log-path=audit.log",
    )

    def keep_creating(self, user: str, copies: int, pause: float) -> None:
        secret = {"metadata": {"generateName": user}, "data": {"key": BODY * copies}}
        done = threading.Event()

        def create() -> None:
            while not done.wait(pause):
                self.send(user, SECRETS, secret)

        thread = threading.Thread(target=create)
        thread.start()
        self.addCleanup(thread.join)
        self.addCleanup(done.set)

    def offenders(self, output: Path) -> list[Json]:
        records = ndjson(output.read_text().rpartition("\n")[0])
        incidents = [record["incident"] for record in records if "incident" in record]
        return [each["offender"] for each in incidents if "offender" in each]

    def test_the_client_that_floods_is_named_and_no_body_is_shipped(self) -> None:
        self.keep_creating("steady", copies=1, pause=0.05)
        follow = ["-f", str(self.etcd_log), "audit.log", "--metrics", self.etcd_url]
        output = self.start("etcdship", *follow, "--log-format=json")
        time.sleep(CALM_SECONDS)
        self.assertEqual(self.offenders(output), [])

        self.keep_creating("flooder", copies=20_000, pause=0.1)
        self.wait_for(
            "an offender", lambda: "flooder" in json.dumps(self.offenders(output))
        )
        named = [each for each in self.offenders(output) if "user" in each]
        self.assertEqual(
            {(each["user"], each["verb"], each["resource"]) for each in named},
            {("flooder", "create", "secrets")},
        )
        self.assertIn(BODY, (self.folder / "audit.log").read_text())
        self.assertNotIn(BODY, output.read_text())
