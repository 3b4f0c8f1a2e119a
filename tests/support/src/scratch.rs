//! A directory for one test, and commands that run inside it.

use std::ffi::OsStr;
use std::fs;
use std::path::{Path, PathBuf};

use tempfile::TempDir;

use crate::{Cmd, binary};

/// An empty directory that is removed after the test, or kept and named if the test fails.
pub struct Scratch(TempDir);

impl Scratch {
    pub fn new() -> Self {
        Self(TempDir::with_prefix("rocsys-test-").expect("a scratch directory"))
    }

    pub fn dir(&self) -> &Path {
        self.0.path()
    }

    pub fn path(&self, relative: impl AsRef<Path>) -> PathBuf {
        self.dir().join(relative)
    }

    /// Writes a file, with its parent folders, and returns its path.
    pub fn write(&self, relative: impl AsRef<Path>, contents: impl AsRef<[u8]>) -> PathBuf {
        let path = self.path(relative);
        fs::create_dir_all(path.parent().expect("a file name")).expect("the parent folder");
        fs::write(&path, contents).expect("a scratch file");
        path
    }

    #[track_caller]
    pub fn read(&self, relative: impl AsRef<Path>) -> String {
        let path = self.path(relative);
        match fs::read_to_string(&path) {
            Ok(text) => text,
            Err(error) => panic!("cannot read {}: {error}", path.display()),
        }
    }

    /// Makes the files of an AMD GPU under `sys/`, for `ROCSYS_SYSFS_ROOT`.
    pub fn add_sysfs_gpu(&self, card: u32, busy_percent: u64) {
        for (name, value) in [
            ("gpu_busy_percent", busy_percent),
            ("mem_busy_percent", 5),
            ("vcn_busy_percent", 0),
            ("mem_info_vram_used", 2_000_000_000),
            ("hwmon/hwmon2/power1_input", 300_000_000),
            ("hwmon/hwmon2/temp1_input", 55_000),
        ] {
            self.write(format!("sys/class/drm/card{card}/device/{name}"), format!("{value}\n"));
        }
    }

    /// Any program, started in this directory.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Cmd {
        Cmd::new(program).current_dir(self.dir())
    }

    /// One of our commands, such as `rocsys-trace`, with its default settings.
    pub fn rocsys(&self, name: &str) -> Cmd {
        self.command(binary(name))
    }

    /// `rocsys-run` or `rocsys-sample`, set to write plainly named files into `out/`.
    pub fn launcher(&self, name: &str) -> Cmd {
        self.rocsys(name).with_plain_names().args(["-o", "out"])
    }

    /// `rocsys-run -o out -- program`; further arguments go to the program.
    pub fn traced(&self, program: impl AsRef<OsStr>) -> Cmd {
        self.launcher("rocsys-run").arg("--").arg(program)
    }

    /// The Perfetto trace that [`Self::launcher`] and [`Self::traced`] leave.
    pub fn trace(&self) -> PathBuf {
        self.path("out/perfetto-trace.proto")
    }

    /// The recording that [`Self::launcher`] and [`Self::traced`] leave.
    pub fn recording(&self) -> PathBuf {
        self.path("out/recording.rocsys")
    }
}

impl Default for Scratch {
    fn default() -> Self {
        Self::new()
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        if std::thread::panicking() {
            self.0.disable_cleanup(true);
            eprintln!("the test's files are kept in {}", self.dir().display());
        }
    }
}
