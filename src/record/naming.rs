//! What a log file's path says: which stream it belongs to, how old it is within it, and where etcd runs.

use std::cmp::Reverse;

use super::Place;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Named {
    /// The same for all generations that follow one another.
    pub key: String,
    /// The key, less what changes when a pod is replaced.
    pub stream: String,
    pub place: Place,
    pub generation: Generation,
}

/// Sorts the files of one stream, oldest first.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Generation {
    restart: u64,
    rotation: Rotation,
    /// Of `etcd.log.1` and a different `etcd.log.1.gz`, the compressed one is left from earlier.
    is_plain: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Rotation {
    Dated(String),
    Numbered(Reverse<u32>),
    Current,
}

impl Generation {
    pub fn is_rotated(&self) -> bool {
        self.rotation != Rotation::Current
    }
}

pub fn name(path: &str) -> Named {
    let plain =
        [".gz", ".zst", ".xz"].into_iter().find_map(|ending| path.strip_suffix(ending)).unwrap_or(path);
    let (current, rotation) = split_rotation(plain);
    let (key, stream, place, restart) = kubelet(&current)
        .or_else(|| container_link(&current))
        .or_else(|| must_gather(&current))
        .or_else(|| must_gather_rotated(&current))
        .unwrap_or_else(|| (current.clone(), current.clone(), talos(&current).unwrap_or_default(), 0));
    Named { key, stream, place, generation: Generation { restart, rotation, is_plain: plain == path } }
}

/// The name that the file had while it was written to.
fn split_rotation(path: &str) -> (String, Rotation) {
    let is_date = |text: &str| {
        text.len() >= 8 && text.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'-' | b'.' | b'T' | b'_'))
    };
    // A bare number after any other name more likely counts members than rotations.
    for ending in [".log", "/syslog", "/messages"] {
        let Some(end) = format!("/{path}").rfind(ending).map(|at| at + ending.len() - 1) else { continue };
        let (current, suffix) = path.split_at(end);
        match suffix.strip_prefix(['.', '-']) {
            Some(date) if is_date(date) => return (current.to_owned(), Rotation::Dated(date.to_owned())),
            Some(number) if suffix.starts_with('.') && number.bytes().all(|byte| byte.is_ascii_digit()) => {
                return (current.to_owned(), Rotation::Numbered(Reverse(number.parse().unwrap_or(0))));
            }
            _ => {}
        }
    }
    // etcd's own rotation: `etcd-2006-01-02T15-04-05.000.log`.
    let backup = |(stem, extension): (&str, &str)| {
        let (name, date) =
            stem.split_at_checked(stem.len().checked_sub("-2006-01-02T15-04-05.000".len())?)?;
        (is_date(date) && date.starts_with('-') && date.as_bytes()[11] == b'T')
            .then(|| (format!("{name}{extension}"), Rotation::Dated(date[1..].to_owned())))
    };
    let found = path.rfind('.').and_then(|dot| backup(path.split_at(dot))).or_else(|| backup((path, "")));
    found.unwrap_or_else(|| (path.to_owned(), Rotation::Current))
}

type Parts = (String, String, Place, u64);

fn pod(namespace: &str, pod: &str, container: &str) -> Place {
    let [pod_namespace, pod_name, container_name] =
        [namespace, pod, container].map(|name| Some(name.to_owned()));
    Place { node_name: None, pod_name, pod_namespace, container_name }
}

/// `NAMESPACE_POD_UID/CONTAINER/RESTART.log`.
fn kubelet(path: &str) -> Option<Parts> {
    let (folder, file) = path.rsplit_once('/')?;
    let restart = file.strip_suffix(".log")?.parse().ok()?;
    let (pod_folder, container) = folder.rsplit_once('/')?;
    let [namespace, name, uid] = pod_folder.rsplit('/').next()?.split('_').collect::<Vec<_>>()[..] else {
        return None;
    };
    let stream = format!("{}/{container}", &pod_folder[..pod_folder.len() - uid.len() - 1]);
    let mut place = pod(namespace, name, container);
    // The kubelet ends a static pod's name with its node's, and gives it a hash for a uid.
    if namespace == "kube-system" && uid.len() == 32 && !uid.contains('-') {
        place.node_name = name.strip_prefix("etcd-").map(str::to_owned);
    }
    Some((folder.to_owned(), stream, place, restart))
}

/// `POD_NAMESPACE_CONTAINER-ID.log`, in /var/log/containers.
fn container_link(path: &str) -> Option<Parts> {
    let (stream, _) = path.strip_suffix(".log")?.rsplit_once('-').filter(|(_, id)| id.len() == 64)?;
    let [name, namespace, container] = stream.rsplit('/').next()?.split('_').collect::<Vec<_>>()[..] else {
        return None;
    };
    Some((path.to_owned(), stream.to_owned(), pod(namespace, name, container), 0))
}

/// OpenShift's `NAMESPACE/pods/POD/CONTAINER/CONTAINER/logs/current.log`.
fn must_gather(path: &str) -> Option<Parts> {
    let (folder, file) = path.rsplit_once('/')?;
    // An `insecure` file is a second try, after the kubelet's certificate was refused.
    let names = ["previous.log", "previous.insecure.log", "current.log", "current.insecure.log"];
    let restart = names.into_iter().position(|name| name == file)? as u64;
    let ["logs", container, _, name, "pods", namespace] = folder.rsplit('/').take(6).collect::<Vec<_>>()[..]
    else {
        return None;
    };
    Some((folder.to_owned(), folder.to_owned(), pod(namespace, name, container), restart))
}

/// `logs/rotated/RESTART.log` beside those. Its name does not tell whether it goes before or after `previous.log`,
/// so it has a key of its own, and the merge by time puts it in its place.
fn must_gather_rotated(path: &str) -> Option<Parts> {
    let (folder, file) = path.rsplit_once("/rotated/")?;
    file.strip_suffix(".log")?.parse::<u64>().ok()?;
    let (_, stream, place, _) = must_gather(&format!("{folder}/current.log"))?;
    Some((path.to_owned(), stream, place, 0))
}

/// `NODE/service-logs/SERVICE.log` and `NODE/kubernetes-logs/NAMESPACE/CONTAINER.log`, in a Talos support bundle.
fn talos(path: &str) -> Option<Place> {
    let (node, container) = match path.strip_suffix(".log")?.rsplit('/').collect::<Vec<_>>()[..] {
        [_, "service-logs", node, ..] => (node, None),
        [container, namespace, "kubernetes-logs", node, ..] => (node, Some((namespace, container))),
        _ => return None,
    };
    Some(Place {
        node_name: (!matches!(node, "" | "." | "..")).then(|| node.to_owned()),
        pod_name: None,
        pod_namespace: container.map(|(namespace, _)| namespace.to_owned()),
        container_name: container.map(|(_, name)| name.trim_end_matches("-exited").to_owned()),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn generations_share_a_stream_and_sort_oldest_first() {
        let pod = "/var/log/pods/kube-system_etcd-cp1_0123456789abcdef0123456789abcdef/etcd";
        let in_pod = ["2.log.20260101-100000.gz", "2.log.20260101-110000", "2.log", "10.log"]
            .map(|file| format!("{pod}/{file}"));
        for (stream, paths) in [
            ("/var/log/pods/kube-system_etcd-cp1/etcd", in_pod.each_ref().map(String::as_str)),
            ("etcd.log", ["etcd.log.10.gz", "etcd.log.2.zst", "etcd.log.1", "etcd.log"]),
            ("syslog", ["syslog-20251231.gz", "syslog-20260101", "syslog.1", "syslog"]),
            (
                "a/etcd.log",
                [
                    "a/etcd-2025-01-02T15-04-05.000.log.gz",
                    "a/etcd-2026-01-02T15-04-05.000.log",
                    "a/etcd.log.1",
                    "a/etcd.log",
                ],
            ),
        ] {
            let named = paths.map(name);
            assert!(named.iter().all(|file| file.stream == stream && file.key == named[0].key), "{named:?}");
            assert!(named.is_sorted_by(|a, b| a.generation < b.generation), "{named:?}");
        }
        assert_eq!(name(&in_pod[0]).place.node_name.as_deref(), Some("cp1"));
    }

    #[test]
    fn support_bundles_tell_where_etcd_runs() {
        let logs = "namespaces/openshift-etcd/pods/etcd-cp1/etcd/etcd/logs";
        for file in ["current.log", "previous.insecure.log", "rotated/0.log.20260101-100000.gz"] {
            let Named { stream, place, .. } = name(&format!("{logs}/{file}"));
            assert_eq!((stream.as_str(), place), (logs, pod("openshift-etcd", "etcd-cp1", "etcd")));
        }
        assert_eq!(name("support.zip/cp1/service-logs/etcd.log").place.node_name.as_deref(), Some("cp1"));
        assert_eq!(name("./service-logs/etcd.log").place, Place::default());
        let place = name("cp1/kubernetes-logs/kube-system/kube-apiserver-exited.log").place;
        assert_eq!(place.container_name.as_deref(), Some("kube-apiserver"));
    }

    #[test]
    fn numbered_members_stay_apart() {
        for path in ["etcd.1", "logs/0.log", "etcd-1.log", "10.0.0.1", "a.logs/x.1"] {
            assert_eq!(name(path).stream, path);
        }
    }
}
