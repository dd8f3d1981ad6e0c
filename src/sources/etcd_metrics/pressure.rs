//! The kernel's files that tell how long tasks have waited for the CPU, for I/O and for memory.

use std::fs::File;
use std::io::Read;
use std::path::PathBuf;

use crate::etcd::scrape::{self, Part};

const OF_HOST: [&str; 3] = ["/proc/pressure/cpu", "/proc/pressure/io", "/proc/pressure/memory"];
const OF_CGROUP: [&str; 4] = ["cpu.stat", "cpu.pressure", "io.pressure", "memory.pressure"];
const MAX_FILE_BYTES: u64 = 16 << 10;

pub fn files(cgroups: &[PathBuf], is_on_this_host: bool) -> Vec<PathBuf> {
    let of_cgroups = cgroups.iter().flat_map(|folder| OF_CGROUP.map(|name| folder.join(name)));
    let of_host = OF_HOST.into_iter().filter(|_| is_on_this_host || !cgroups.is_empty());
    of_cgroups.chain(of_host.map(PathBuf::from)).collect()
}

/// Returns the files' part of a scrape. An unreadable file is left out: the kernel may lack it, and a cgroup
/// disappears with its process.
pub fn read(files: &[PathBuf]) -> String {
    let mut text = String::new();
    for path in files {
        let mut content = String::new();
        if File::open(path).and_then(|file| file.take(MAX_FILE_BYTES).read_to_string(&mut content)).is_ok() {
            text.extend([scrape::FILE, &path.file_name().unwrap_or_default().to_string_lossy(), "\n"]);
            let needed = content.lines().filter(|line| scrape::part_of(line) == Part::Needed);
            text.extend(needed.flat_map(|line| [line, "\n"]));
        }
    }
    text
}
