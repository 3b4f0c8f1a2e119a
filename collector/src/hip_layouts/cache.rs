//! Keeps measured layouts beside the runtime library, a file for each.
//!
//! The file is also the lock under which one of a node's collectors measures while the others
//! wait. A file that cannot be used, for whatever reason, only costs another measurement.

use object::Object;
use rocsys_runtime::hip_layout::{LEN, TIME_LIMIT_SECONDS};
use rocsys_system::debug_info::ElfFile;
use rustix::fs::{FlockOperation, Mode, OFlags, flock, open};
use std::{
    fs::{self, File},
    hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash},
    os::unix::fs::{FileExt, MetadataExt},
    path::Path,
    thread,
    time::{Duration, Instant},
};

/// Names one build of HIP, as measured by one build of the runtime for one user.
pub(super) fn key(hip: &Path, runtime: &Path, user: Option<(u32, u32)>) -> Option<u64> {
    let (file, facts) = (ElfFile::open(hip).ok()?, fs::metadata(hip).ok()?);
    let elf = file.parse()?;
    // Some builds have no id, conda-forge's among them, and are known by their file instead.
    let stamp = (facts.dev(), facts.ino(), facts.ctime(), facts.ctime_nsec());
    let build = elf.build_id().ok().flatten().ok_or(stamp);
    Some(hash((build, facts.len(), runtime.file_name(), user)))
}

fn hash(value: impl Hash) -> u64 {
    BuildHasherDefault::<DefaultHasher>::default().hash_one(value)
}

/// A file that is to hold a layout, followed by a checksum.
pub(super) struct Entry {
    file: File,
    key: u64,
}

impl Entry {
    /// The layout, or else the place to store it, which is locked unless its holder is stuck.
    pub(super) fn open(runtime: &Path, key: u64) -> Result<Vec<u8>, Option<Self>> {
        let path = runtime.with_file_name(format!("hip-layout-{key:016x}"));
        let flags = OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
        let file = open(&path, flags | OFlags::RDWR | OFlags::CREATE, Mode::RUSR | Mode::WUSR)
            .or_else(|_| open(&path, flags, Mode::empty()));
        let entry = Self { file: file.map_err(|_| None)?.into(), key };
        let deadline = Instant::now() + Duration::from_secs(TIME_LIMIT_SECONDS);
        loop {
            let lock = flock(&entry.file, FlockOperation::NonBlockingLockExclusive);
            if let Some(layout) = entry.read() {
                return Ok(layout);
            }
            if lock != Err(rustix::io::Errno::WOULDBLOCK) || Instant::now() > deadline {
                return Err(Some(entry));
            }
            thread::sleep(Duration::from_millis(10));
        }
    }

    fn read(&self) -> Option<Vec<u8>> {
        let mut contents = vec![0; LEN + 8];
        self.file.read_exact_at(&mut contents, 0).ok()?;
        let checksum = contents.split_off(LEN);
        (checksum == self.checksum(&contents)).then_some(contents)
    }

    pub(super) fn store(self, layout: &[u8]) {
        _ = self.file.write_all_at(&[layout, &self.checksum(layout)].concat(), 0);
    }

    fn checksum(&self, layout: &[u8]) -> [u8; 8] {
        hash((self.key, layout)).to_le_bytes()
    }
}
