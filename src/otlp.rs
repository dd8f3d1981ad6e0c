//! What a record's fields are called in OTLP. The sink reads these tables one way, and the `http` source the other.

/// The name of the instrumentation scope, by which our own records are known.
pub const SCOPE: &str = "etcdship";
/// A resource attribute of every record, unless a label replaces it.
pub const SERVICE: (&str, &str) = ("service.name", "etcd");

/// The fields that say whose log it is, with their resource attributes.
const RESOURCE: [(&str, &str); 10] = [
    ("cluster_name", "service.namespace"),
    ("member_id", "service.instance.id"),
    ("etcd_version", "service.version"),
    ("node_name", "k8s.node.name"),
    ("pod_namespace", "k8s.namespace.name"),
    ("pod_name", "k8s.pod.name"),
    ("container_name", "k8s.container.name"),
    ("cluster_id", "cluster_id"),
    ("member_name", "member_name"),
    ("log_stream", "log_stream"),
];

/// Any other field keeps its name, unless the semantic conventions have one for it.
const RENAMED: [(&str, &str); 4] = [
    ("record_id", "log.record.uid"),
    ("log_file", "log.file.path"),
    ("error_type", "error.type"),
    ("stacktrace", "code.stacktrace"),
];

pub fn resource_key(field: &str) -> Option<&'static str> {
    RESOURCE.iter().find(|(known, _)| *known == field).map(|(_, key)| *key)
}

pub fn resource_field(key: &[u8]) -> Option<&'static str> {
    RESOURCE.iter().find(|(_, known)| known.as_bytes() == key).map(|(field, _)| *field)
}

pub fn attribute_key(field: &str) -> &str {
    RENAMED.iter().find(|(known, _)| *known == field).map_or(field, |(_, key)| key)
}

pub fn attribute_field(key: &[u8]) -> &[u8] {
    RENAMED.iter().find(|(_, known)| known.as_bytes() == key).map_or(key, |(field, _)| field.as_bytes())
}
