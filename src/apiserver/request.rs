//! A request to the API server, as a record's fields.

use std::time::Duration;

use crate::etcd::K8S_VERBS;
use crate::record::Draft;

/// Texts are escaped for JSON, and empty if the line does not give them.
#[derive(Default)]
pub struct ApiRequest<'a> {
    pub verb: &'a str,
    pub user: &'a str,
    pub user_agent: &'a str,
    pub address: &'a str,
    pub group: &'a str,
    pub resource: &'a str,
    pub namespace: &'a str,
    pub name: &'a str,
    pub status_code: Option<u64>,
    /// Absent until it has ended.
    pub duration: Option<Duration>,
}

impl<'a> ApiRequest<'a> {
    /// For the object of a URL's path, such as `/apis/apps/v1/namespaces/shop/deployments/cart/scale`.
    pub fn for_path(url: &'a str) -> Option<Self> {
        let mut segments = url.split('?').next()?.strip_prefix('/')?.split('/');
        let group = match segments.next()? {
            "api" => "",
            "apis" => segments.next()?,
            _ => return None,
        };
        let [first, second, third, fourth] = [1, 0, 0, 0].map(|skipped| segments.nth(skipped).unwrap_or(""));
        let (namespace, resource, name) = match (first, third) {
            ("", _) => return None,
            ("namespaces", resource) if !matches!(resource, "" | "status" | "finalize") => {
                (second, resource, fourth)
            }
            _ => ("", first, second),
        };
        Some(Self { group, resource, namespace, name, ..Self::default() })
    }

    pub fn fill(&self, event_name: &'static str, draft: &mut Draft<'_>) {
        let [user, user_agent, address, group, resource, namespace, name] =
            [self.user, self.user_agent, self.address, self.group, self.resource, self.namespace, self.name]
                .map(|text| (!text.is_empty()).then(|| draft.keep(text)));
        let fields = &mut *draft.fields;
        fields.event_name = event_name;
        fields.duration = self.duration;
        fields.k8s_verb = K8S_VERBS.into_iter().find(|verb| verb.eq_ignore_ascii_case(self.verb));
        (fields.k8s_group, fields.k8s_resource) = (group, resource);
        (fields.k8s_namespace, fields.k8s_name) = (namespace, name);
        (fields.request.client_user, fields.request.client_address) = (user, address);
        (fields.request.user_agent, fields.request.status_code) = (user_agent, self.status_code);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_gives_its_object() {
        for (path, wanted) in [
            ("/api/v1/events?limit=5", Some(["", "events", "", ""])),
            ("/api/v1/namespaces", Some(["", "namespaces", "", ""])),
            ("/api/v1/namespaces/shop/status", Some(["", "namespaces", "", "shop"])),
            ("/api/v1/namespaces/shop/pods", Some(["", "pods", "shop", ""])),
            ("/api/v1/nodes/n1/status", Some(["", "nodes", "", "n1"])),
            (
                "/apis/apps/v1/namespaces/shop/deployments/cart/scale",
                Some(["apps", "deployments", "shop", "cart"]),
            ),
            ("/apis/apps/v1", None),
            ("/readyz", None),
        ] {
            let found = ApiRequest::for_path(path).map(|it| [it.group, it.resource, it.namespace, it.name]);
            assert_eq!(found, wanted, "{path}");
        }
    }
}
