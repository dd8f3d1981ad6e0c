//! The Kubernetes object behind an etcd key.

use crate::record::text;

#[derive(Debug, Default, PartialEq, Eq)]
pub struct Object<'a> {
    /// Absent for the core group.
    pub group: Option<&'a str>,
    pub resource: &'a str,
    pub namespace: Option<&'a str>,
    pub name: Option<&'a str>,
}

/// `prefixes` are the user's own `--etcd-prefix` values, each with a slash at both ends.
#[inline]
pub fn object<'a>(key: &'a str, range_end: Option<&'a str>, prefixes: &[String]) -> Option<Object<'a>> {
    // A list's later pages start at some object's key, so only the range's end tells its scope.
    let listed = range_end.and_then(|end| end.strip_suffix('0')).filter(|scope| key.starts_with(scope));
    let (path, is_list) = match listed.or_else(|| key.strip_suffix('/')) {
        Some(scope) => (scope, true),
        None => (key, false),
    };
    if let Some(below) = prefixes.iter().find_map(|prefix| path.strip_prefix(prefix.as_str())) {
        return below_root(below, is_list);
    }
    if let Some(below) = path.strip_prefix("/registry/").or_else(|| path.strip_prefix("/kubernetes.io/")) {
        return below_root(below, is_list);
    }
    match path.strip_prefix("/openshift.io/") {
        Some(below) => openshift(below, is_list),
        None => below_unknown_root(path, is_list),
    }
}

#[inline]
fn first_segment(path: &str) -> (&str, &str) {
    match text::find_byte(path.as_bytes(), 0, b'/') {
        Some(slash) => (&path[..slash], &path[slash + 1..]),
        None => (path, ""),
    }
}

#[inline]
fn below_root(path: &str, is_list: bool) -> Option<Object<'_>> {
    let (first, rest) = first_segment(path);
    let (group, resource, rest) = match (built_in(first), first) {
        (Some((group, resource)), _) => (group, resource, rest),
        (None, "services") => match first_segment(rest) {
            ("specs", rest) => ("", "services", rest),
            ("endpoints", rest) => ("", "endpoints", rest),
            _ => return None,
        },
        // The API server's own bookkeeping.
        (None, "health" | "masterleases" | "peerserverleases" | "ranges") => return None,
        (None, group) if group.contains('.') => {
            let (resource, rest) = first_segment(rest);
            (group, Some(resource).filter(|resource| is_resource_name(resource))?, rest)
        }
        (None, resource) => ("", Some(resource).filter(|resource| is_resource_name(resource))?, rest),
    };
    located(group, resource, rest, is_list)
}

#[inline]
fn located<'a>(group: &'a str, resource: &'a str, rest: &'a str, is_list: bool) -> Option<Object<'a>> {
    // A name ends before any binary suffix, such as the NUL that starts a next page.
    let rest = &rest[..text::find_byte(rest.as_bytes(), 0, b'\\').unwrap_or(rest.len())];
    let (namespace, name) = match first_segment(rest) {
        (namespace, "") if is_list => (namespace, ""),
        (name, "") => ("", name),
        (_, name) if name.contains('/') => return None,
        both => both,
    };
    let present = |text: &'a str| Some(text).filter(|text| !text.is_empty());
    Some(Object { group: present(group), resource, namespace: present(namespace), name: present(name) })
}

fn is_resource_name(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-'))
}

/// Recognises an API server with a custom prefix by a resource that other users of etcd do not have.
fn below_unknown_root(path: &str, is_list: bool) -> Option<Object<'_>> {
    const EVERYDAY_WORDS: [&str; 9] = [
        "events",
        "jobs",
        "roles",
        "namespaces",
        "controllers",
        "ingress",
        "deployments",
        "workloads",
        "evictions",
    ];
    const OTHER_USERS: [&str; 7] = ["apisix", "vault", "service", "calico", "cilium", "skydns", "traefik"];
    let mut rest = path.strip_prefix('/').unwrap_or(path);
    if OTHER_USERS.contains(&first_segment(rest).0) {
        return None;
    }
    for _ in 0..4 {
        let (root, below) = first_segment(rest);
        let first = first_segment(below).0;
        let named_for_it = root == "registry" || root.contains("k8s") || root.contains("kube");
        let telling = match built_in(first) {
            Some(_) => named_for_it || !EVERYDAY_WORDS.contains(&first),
            None => {
                first.ends_with(".k8s.io")
                    || named_for_it && first.contains('.')
                    || below.starts_with("services/")
            }
        };
        if telling {
            return below_root(below, is_list);
        }
        rest = below;
    }
    None
}

fn openshift(path: &str, is_list: bool) -> Option<Object<'_>> {
    let (first, rest) = first_segment(path);
    let (group, resource, rest) = match (first, first_segment(rest)) {
        ("oauth", ("accesstokens", rest)) => ("oauth.openshift.io", "oauthaccesstokens", rest),
        ("oauth", ("authorizetokens", rest)) => ("oauth.openshift.io", "oauthauthorizetokens", rest),
        ("oauth", ("clients", rest)) => ("oauth.openshift.io", "oauthclients", rest),
        ("oauth", ("clientauthorizations", rest)) => {
            ("oauth.openshift.io", "oauthclientauthorizations", rest)
        }
        ("useridentities", _) => ("user.openshift.io", "identities", rest),
        ("users" | "groups", _) => ("user.openshift.io", first, rest),
        ("routes", _) => ("route.openshift.io", first, rest),
        ("builds" | "buildconfigs", _) => ("build.openshift.io", first, rest),
        ("images" | "imagestreams", _) => ("image.openshift.io", first, rest),
        ("deploymentconfigs", _) => ("apps.openshift.io", first, rest),
        ("templates" | "templateinstances" | "brokertemplateinstances", _) => {
            ("template.openshift.io", first, rest)
        }
        _ => return below_root(path, is_list),
    };
    located(group, resource, rest, is_list)
}

/// The API group and name of a built-in resource, whose keys have no group in them.
#[inline]
fn built_in(stored: &str) -> Option<(&'static str, &str)> {
    let group = match stored {
        "minions" => return Some(("", "nodes")),
        "controllers" => return Some(("", "replicationcontrollers")),
        "ingress" => return Some(("networking.k8s.io", "ingresses")),
        "podsecuritypolicy" => return Some(("policy", "podsecuritypolicies")),
        "pods"
        | "configmaps"
        | "secrets"
        | "events"
        | "namespaces"
        | "serviceaccounts"
        | "persistentvolumes"
        | "persistentvolumeclaims"
        | "limitranges"
        | "resourcequotas"
        | "podtemplates" => "",
        "leases" | "leasecandidates" => "coordination.k8s.io",
        "deployments" | "replicasets" | "statefulsets" | "daemonsets" | "controllerrevisions" => "apps",
        "jobs" | "cronjobs" => "batch",
        "endpointslices" => "discovery.k8s.io",
        "roles" | "rolebindings" | "clusterroles" | "clusterrolebindings" => "rbac.authorization.k8s.io",
        "networkpolicies" | "ingressclasses" | "ipaddresses" | "servicecidrs" | "clustercidrs" => {
            "networking.k8s.io"
        }
        "storageclasses"
        | "csinodes"
        | "csidrivers"
        | "csistoragecapacities"
        | "volumeattachments"
        | "volumeattributesclasses" => "storage.k8s.io",
        "horizontalpodautoscalers" => "autoscaling",
        "poddisruptionbudgets" => "policy",
        "priorityclasses" | "workloads" | "podgroups" | "compositepodgroups" => "scheduling.k8s.io",
        "evictions" | "evictionrequests" => "lifecycle.k8s.io",
        "runtimeclasses" => "node.k8s.io",
        "certificatesigningrequests" | "clustertrustbundles" | "podcertificaterequests" => {
            "certificates.k8s.io"
        }
        "flowschemas" | "prioritylevelconfigurations" => "flowcontrol.apiserver.k8s.io",
        "mutatingwebhookconfigurations"
        | "validatingwebhookconfigurations"
        | "validatingadmissionpolicies"
        | "validatingadmissionpolicybindings"
        | "mutatingadmissionpolicies"
        | "mutatingadmissionpolicybindings" => "admissionregistration.k8s.io",
        "resourceclaims"
        | "resourceclaimtemplates"
        | "resourceslices"
        | "resourcepoolstatusrequests"
        | "resourceclasses"
        | "resourceclaimparameters"
        | "resourceclassparameters"
        | "podschedulings"
        | "podschedulingcontexts"
        | "deviceclasses"
        | "devicetaintrules" => "resource.k8s.io",
        "podpresets" => "settings.k8s.io",
        "storageversions" => "internal.apiserver.k8s.io",
        "storageversionmigrations" => "storagemigration.k8s.io",
        _ => return None,
    };
    Some((group, stored))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn named(key: &str, range_end: Option<&str>) -> String {
        let object = object(key, range_end, &["/tenant/".to_owned()]);
        let parts = |o: Object| {
            [o.group, Some(o.resource), o.namespace, o.name].map(|part| part.unwrap_or("-")).join(" ")
        };
        object.map(parts).unwrap_or_default()
    }

    #[test]
    fn objects_get_their_api_names() {
        for (key, wanted) in [
            ("/registry/pods/shop/cart-0", "- pods shop cart-0"),
            ("/registry/minions/n1", "- nodes - n1"),
            ("/registry/services/specs/a/b", "- services a b"),
            ("/registry/services/endpoints/a/b", "- endpoints a b"),
            ("/registry/clusterroles/system:node", "rbac.authorization.k8s.io clusterroles - system:node"),
            ("/registry/cert-manager.io/issuers/a/b", "cert-manager.io issuers a b"),
            (
                "/registry/apiregistration.k8s.io/apiservices/v1.apps",
                "apiregistration.k8s.io apiservices - v1.apps",
            ),
            ("/registry/workloads/a/b", "scheduling.k8s.io workloads a b"),
            ("/registry/podgroups/a/b", "scheduling.k8s.io podgroups a b"),
            ("/registry/evictionrequests/a/b", "lifecycle.k8s.io evictionrequests a b"),
            ("/registry/resourcepoolstatusrequests/a", "resource.k8s.io resourcepoolstatusrequests - a"),
            ("/registry/kueue.x-k8s.io/workloads/a/b", "kueue.x-k8s.io workloads a b"),
            ("/kubernetes.io/deployments/a/b", "apps deployments a b"),
            ("/openshift.io/oauth/clients/console", "oauth.openshift.io oauthclients - console"),
            ("/tenant/events/a/b", "- events a b"),
            ("/clusters/eu-1/configmaps/a/b", "- configmaps a b"),
            ("/eu-1/registry/jobs/a/b", "batch jobs a b"),
        ] {
            assert_eq!(named(key, None), wanted, "{key}");
        }
    }

    #[test]
    fn a_list_takes_its_scope_from_the_range_end() {
        assert_eq!(named("/registry/pods/", Some("/registry/pods0")), "- pods - -");
        assert_eq!(named("/registry/pods/shop/", Some("/registry/pods/shop0")), "- pods shop -");
        assert_eq!(named(r"/registry/pods/shop/cart-0\\x00", Some("/registry/pods0")), "- pods - -");
        assert_eq!(named("/registry/", Some("/registry0")), "");
    }

    #[test]
    fn other_keys_are_no_objects() {
        for key in [
            "/registry/health",
            "/registry/masterleases/10.0.0.1",
            "compact_rev_key",
            "/service/batman/leader",
            "/vault/core/lock",
            "/apisix/secrets/vault/1",
            "/apisix/services/1",
            "/myapp/jobs/2024/17",
            "/myapp/workloads/batch/17",
            "/myapp/services/web/10.0.0.1",
        ] {
            assert_eq!(named(key, None), "", "{key}");
        }
    }
}
