//! Writes a log and rotates it, step by step as each real tool does.

use std::fs::{self, File};
use std::io::{Seek, Write};
use std::path::{Path, PathBuf};

use flate2::Compression;
use flate2::write::GzEncoder;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scheme {
    /// Every third rotation is a restart of the container.
    Kubelet,
    /// logrotate with `create` and `delaycompress`, and a writer that opens the new file.
    Create,
    CopyTruncate,
    /// The writer lacks `O_APPEND`, so each file starts with a hole.
    CopyTruncateWithHole,
    /// etcd's own rotation, with compression.
    Lumberjack,
    /// A link that is pointed at each new file.
    Link,
}

pub const POD: &str = "kube-system_etcd-cp1_0123456789abcdef0123456789abcdef/etcd";

pub struct Writer {
    pub scheme: Scheme,
    folder: PathBuf,
    file: File,
    rotations: u32,
}

impl Scheme {
    pub const ALL: [Self; 6] = [
        Self::Kubelet,
        Self::Create,
        Self::CopyTruncate,
        Self::CopyTruncateWithHole,
        Self::Lumberjack,
        Self::Link,
    ];

    /// What a user would name, within the writer's folder.
    pub fn pattern(self) -> &'static str {
        match self {
            Self::Kubelet => "*/etcd/*.log",
            Self::Lumberjack => "*.log",
            _ => "etcd.log",
        }
    }

    fn open(self, folder: &Path, rotations: u32) -> File {
        let name = match self {
            Self::Kubelet => format!("{POD}/{}.log", rotations / 3),
            Self::Link => format!("store/etcd.log-{rotations:08}"),
            _ => "etcd.log".to_owned(),
        };
        let path = folder.join(&name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        let appends = self != Self::CopyTruncateWithHole;
        let file =
            File::options().create(true).truncate(false).write(true).append(appends).open(path).unwrap();
        if self == Self::Link {
            point(&folder.join("etcd.log"), &name);
        }
        file
    }
}

impl Writer {
    pub fn new(scheme: Scheme, folder: &Path) -> Self {
        Self { scheme, folder: folder.to_owned(), file: scheme.open(folder, 0), rotations: 0 }
    }

    pub fn write(&mut self, bytes: impl AsRef<[u8]>) {
        self.file.write_all(bytes.as_ref()).unwrap();
    }

    /// Returns the offset at which the next line will be written.
    pub fn rotate(&mut self) -> u64 {
        self.rotations += 1;
        let (count, live) = (self.rotations, self.folder.join("etcd.log"));
        match self.scheme {
            Scheme::Kubelet if count.is_multiple_of(3) => {}
            Scheme::Kubelet => {
                let live = self.folder.join(format!("{POD}/{}.log", count / 3));
                let rotated = |count: u32| ending(&live, &format!(".20260101-{count:06}"));
                if rotated(count - 1).exists() {
                    compress(&rotated(count - 1), ".tmp");
                }
                fs::rename(&live, rotated(count)).unwrap();
            }
            Scheme::Create => {
                self.shift(&live);
                fs::rename(&live, ending(&live, ".1")).unwrap();
            }
            Scheme::CopyTruncate | Scheme::CopyTruncateWithHole => {
                self.shift(&live);
                fs::copy(&live, ending(&live, ".1")).unwrap();
                self.file.set_len(0).unwrap();
                return if self.scheme == Scheme::CopyTruncate {
                    0
                } else {
                    self.file.stream_position().unwrap()
                };
            }
            Scheme::Lumberjack => {
                let backup = self.folder.join(format!("etcd-2026-01-02T15-04-05.{count:03}.log"));
                fs::rename(&live, &backup).unwrap();
                self.file = self.scheme.open(&self.folder, count);
                compress(&backup, ".gz");
            }
            Scheme::Link => {}
        }
        self.file = self.scheme.open(&self.folder, count);
        0
    }

    fn shift(&self, live: &Path) {
        if self.rotations > 1 {
            compress(&ending(live, ".1"), ".gz");
        }
        for number in (1..self.rotations).rev() {
            let numbered = |number| ending(live, &format!(".{number}.gz"));
            fs::rename(numbered(number), numbered(number + 1)).unwrap();
        }
    }
}

/// Makes or moves a link, with no moment in which it is missing.
pub fn point(link: &Path, target: impl AsRef<Path>) {
    std::os::unix::fs::symlink(target, ending(link, ".tmp")).unwrap();
    fs::rename(ending(link, ".tmp"), link).unwrap();
}

/// Writes the archive under the ending `through`, and then removes the original.
pub fn compress(path: &Path, through: &str) {
    let mut archive = GzEncoder::new(File::create(ending(path, through)).unwrap(), Compression::fast());
    archive.write_all(&fs::read(path).unwrap()).unwrap();
    archive.finish().unwrap();
    fs::rename(ending(path, through), ending(path, ".gz")).unwrap();
    fs::remove_file(path).unwrap();
}

fn ending(path: &Path, ending: &str) -> PathBuf {
    format!("{}{ending}", path.display()).into()
}
