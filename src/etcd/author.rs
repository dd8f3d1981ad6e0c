//! Whether a program's name is that of etcd, or of one that passes on etcd's lines.

/// Who a wrapper says wrote a line.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Author {
    Etcd,
    #[default]
    Unknown,
    Other,
}

impl Author {
    /// From the name of a program or a container.
    pub fn named(name: &str) -> Self {
        // These embed etcd or pass on its output.
        const CARRIERS: [&str; 19] = [
            "k3s",
            "k0s",
            "rke2",
            "docker",
            "dockerd",
            "containerd",
            "conmon",
            "podman",
            "journal",
            "rkt",
            "sh",
            "bash",
            "env",
            "sudo",
            "runc",
            "crio",
            "nerdctl",
            "microshift",
            "pd-server",
        ];
        match name {
            name if name.contains("etcd") => Self::Etcd,
            name if CARRIERS.contains(&name) => Self::Unknown,
            // Docker's journald driver names a container by its id.
            name if name.len() >= 12 && name.bytes().all(|byte| byte.is_ascii_hexdigit()) => Self::Unknown,
            _ => Self::Other,
        }
    }
}
