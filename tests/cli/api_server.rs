//! The API server's log and audit log, which need no flag.

use serde_json::{Value, json};

use crate::binary::etcdship;

const ETCD: &str = r#"{"level":"info","ts":"2026-03-12T09:07:00Z","msg":"ready to serve client requests"}"#;
const AUDIT: &str = r#"{"kind":"Event","apiVersion":"audit.k8s.io/v1","level":"RequestResponse","auditID":"7","stage":"ResponseComplete","requestURI":"/api/v1/namespaces/ci/secrets?a=1\u0026b=2","verb":"create","user":{"username":"alice"},"sourceIPs":["192.0.2.5"],"userAgent":"kubectl/v1.34.0","objectRef":{"resource":"secrets","namespace":"ci","name":"key"},"responseStatus":{"code":201},"requestObject":{"data":{"key":"aHVudGVyMg"}},"responseObject":{"data":{"key":"aHVudGVyMg"}},"requestReceivedTimestamp":"2026-03-12T09:07:04.000000Z","stageTimestamp":"2026-03-12T09:07:04.250000Z"}"#;
const TRACE: &str = "I0312 09:07:06.411000 1 trace.go:236] Trace[17]: \"List\" accept:application/json,audit-id:c5,\
    client:192.0.2.54,resource:secrets,scope:cluster,url:/api/v1/secrets,user-agent:scanner/v1 (linux, amd64),verb:LIST \
    (12-Mar-2026 09:07:04.201) (total time: 2210ms):\n\
    Trace[17]: [\"List(recursive=true) etcd3\" key:/secrets 2200ms (09:07:04.201)]\n\
    Trace[17]: [2.21s] [2.21s] END";
const HTTP_TEXT: &str = r#"I0312 09:07:07.000000 1 httplog.go:134] "HTTP" verb="LIST" URI="/apis/apps/v1/namespaces/a/deployments?limit=5" latency="1.5s" userAgent="helm/3" srcIP="192.0.2.6:4000" resp=200"#;
const HTTP_JSON: &str = r#"{"ts":1773306428000.5,"caller":"httplog/httplog.go:134","msg":"HTTP","v":3,"verb":"PUT","URI":"/api/v1/nodes/n1","latency":"20ms","userAgent":"kubelet/v1","srcIP":"192.0.2.7:4000","resp":409}"#;
const ETCD_CLIENT: &str = r#"{"level":"warn","ts":"2026-03-12T09:07:09Z","logger":"etcd-client","caller":"v3@v3.5.21/retry_interceptor.go:63","msg":"retrying of unary invoker failed","target":"etcd-endpoints://0xc0/127.0.0.1:2379","attempt":0,"error":"rpc error: code = Unavailable desc = etcdserver: no leader"}"#;

#[test]
fn each_form_of_a_request_gives_the_same_fields() {
    let records =
        etcdship(&[]).feed([ETCD, AUDIT, TRACE, HTTP_TEXT, HTTP_JSON, ""].join("\n")).is_quiet().logs();
    let fields = ["event_name", "k8s_verb", "k8s_resource", "user_agent", "duration_ms", "status_code"];
    let found = Vec::from_iter(
        records[1..].iter().map(|record| Value::from_iter(fields.map(|it| record[it].clone()))),
    );
    let expected = [
        json!(["apiserver.audit", "create", "secrets", "kubectl/v1.34.0", 250.0, 201]),
        json!(["apiserver.trace", "list", "secrets", "scanner/v1 (linux, amd64)", 2210.0, null]),
        json!(["apiserver.http", "list", "deployments", "helm/3", 1500.0, 200]),
        json!(["apiserver.http", "update", "nodes", "kubelet/v1", 20.0, 409]),
    ];
    assert_eq!(found, expected);
}

#[test]
fn a_body_is_never_kept_however_its_event_is_cut_or_wrapped() {
    let cut =
        (0..AUDIT.find("requestReceived").unwrap()).step_by(7).flat_map(|at| [&AUDIT[..at], &AUDIT[at..]]);
    let (first, second) = AUDIT.split_at(AUDIT.find("aHVu").unwrap());
    let wrapped = [
        format!("2026-03-12T09:07:04.3Z stdout P {first}\n2026-03-12T09:07:04.3Z stdout F {second}"),
        json!({ "log": format!("{AUDIT}\n"), "stream": "stdout", "time": "2026-03-12T09:07:04.3Z" })
            .to_string(),
        serde_json::from_str::<Value>(AUDIT).unwrap().to_string(),
        format!("{second}{first}"),
        format!("\"auditID\":\"in a body\",\"key\":\"{second}"),
        AUDIT.replace("\":", "\": "),
    ];
    let input: String = cut.map(str::to_owned).chain(wrapped).map(|line| line + "\n").collect();
    for format in ["json", "pretty", "compact", "logfmt", "raw"] {
        etcdship(&["--format", format]).feed(&input).exits(0).prints("alice").hides("aHVu");
    }
}

#[test]
fn the_api_server_is_no_member_and_its_etcd_client_is_not_etcd() {
    let api_server = [TRACE, ETCD_CLIENT, ETCD_CLIENT, ""].join("\n");
    let run = etcdship(&["report", "--format", "json", "logs"]).file("logs/etcd.log", format!("{ETCD}\n"));
    let outcome =
        run.file("logs/apiserver.log", &api_server).file("logs/audit.log", format!("{AUDIT}\n")).run();
    let report: Value = serde_json::from_str(&outcome.is_quiet().stdout).unwrap();
    assert_eq!(
        (&report["verdict"]["severity"], report["members"].as_array().unwrap().len()),
        (&json!("ok"), 1)
    );
    let witnesses = [("etcd_log", 1), ("api_server_log", 3), ("audit_log", 1)];
    assert_eq!(
        report["witnesses"],
        json!(witnesses.map(|(kind, records)| json!({ "kind": kind, "records": records })))
    );
    etcdship(&["report"]).feed(api_server).says("no etcd lines");
}

#[test]
fn redact_hides_an_objects_names_wherever_a_request_has_them() {
    let pipeline = json!({
        "sources": { "in": { "type": "stdin" } },
        "transforms": {
            "parsed": { "type": "parse_etcd", "inputs": ["in"] },
            "hidden": { "type": "redact", "inputs": ["parsed"], "hash": ["object_names"], "key": "0123456789abcdef0123" },
        },
        "sinks": { "out": { "type": "stdout", "inputs": ["hidden"] } },
    });
    let role = json!({
        "kind": "Event", "apiVersion": "audit.k8s.io/v1", "level": "Metadata", "auditID": "8", "stage": "ResponseComplete", "verb": "get",
        "requestURI": "/apis/rbac.authorization.k8s.io/v1/clusterroles/acme:shop", "stageTimestamp": "2026-03-12T09:07:08.000000Z",
        "objectRef": { "resource": "clusterroles", "name": "acme:shop" },
        "responseStatus": { "code": 500, "message": "\"acme:shop\" needs /registry/secrets/shop/key" },
    });
    let input = [
        AUDIT.replace("/ci/", "/shop/").replace("\"ci\"", "\"shop\""),
        HTTP_TEXT.replace("/a/", "/shop/"),
        role.to_string(),
    ];
    let run = etcdship(&["run", "p.yaml"]).file("p.yaml", pipeline.to_string());
    run.feed(input.join("\n") + "\n").exits(0).prints("/deployments").hides("shop");
}

#[test]
fn masking_a_flag_leaves_a_json_line_whole() {
    let line =
        r#"{"ts":1773306428000.5,"caller":"flag/flags.go:64","msg":"FLAG: --tls-sni-cert-key=\"[]\"","v":1}"#;
    let record = &etcdship(&[]).feed(format!("{line}\n")).logs()[0];
    assert_eq!((&record["event_name"], &record["parse_problem"]), (&json!("foreign"), &Value::Null));
}
