//! Compiles test programs once per content, safely from parallel tests.

use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};

use crate::hip_version::loader_flags;
use crate::outside::profile_dir;
use crate::{Cmd, cached, repo_path, rocm_path, tool};

const HEADER_EXTENSIONS: [&str; 3] = ["h", "hpp", "inc"];

/// A program or library to compile. Relative paths start at the top of the checkout.
///
/// The default flags are `-O1 -g -pthread`, and later flags override them. The result is shared
/// between tests, so copy it before changing it.
#[derive(Clone)]
#[must_use = "call compile"]
pub struct Build {
    compiler: OsString,
    name: OsString,
    sources: Vec<PathBuf>,
    includes: Vec<PathBuf>,
    libraries: Vec<PathBuf>,
    flags: Vec<OsString>,
    hip: bool,
    loads_hip: bool,
    roctx: bool,
}

impl Build {
    /// Any compiler with gcc's options, such as `clang-19` or `mpicc.mpich`.
    pub fn with(compiler: impl AsRef<OsStr>, source: impl AsRef<Path>) -> Self {
        let source = repo_path(source);
        Self {
            compiler: compiler.as_ref().to_owned(),
            name: source.file_stem().expect("a source file").to_owned(),
            sources: vec![source],
            includes: Vec::new(),
            libraries: Vec::new(),
            flags: Vec::new(),
            hip: false,
            loads_hip: false,
            roctx: false,
        }
    }

    pub fn c(source: impl AsRef<Path>) -> Self {
        Self::with("gcc", source)
    }

    pub fn cpp(source: impl AsRef<Path>) -> Self {
        Self::with("g++", source)
    }

    pub fn fortran(source: impl AsRef<Path>) -> Self {
        Self::with("gfortran", source)
    }

    /// A HIP program for gfx90a, linked to the real runtime. There are no device libraries: use
    /// `__builtin_amdgcn_workitem_id_x()` for `threadIdx.x`.
    pub fn hip(source: impl AsRef<Path>) -> Self {
        Self { hip: true, ..Self::with("clang++-19", source) }.loads_hip()
    }

    /// For a program that reaches HIP or ROCr through `dlopen` or another library. On HIP 7 it
    /// needs the loader and the C library of that HIP.
    pub fn loads_hip(mut self) -> Self {
        self.loads_hip = true;
        self.include("tests/kfd-double")
    }

    /// The output's file name, by default the first source's without its extension.
    pub fn name(mut self, name: impl AsRef<OsStr>) -> Self {
        self.name = name.as_ref().to_owned();
        self
    }

    /// Makes a shared library with this file name and soname.
    pub fn shared(self, name: &str) -> Self {
        self.name(name).flags(["-shared", "-fPIC", &format!("-Wl,-soname,{name}")])
    }

    /// Adds a further source file.
    pub fn source(mut self, source: impl AsRef<Path>) -> Self {
        self.sources.push(repo_path(source));
        self
    }

    /// Adds a folder of headers.
    pub fn include(mut self, directory: impl AsRef<Path>) -> Self {
        self.includes.push(repo_path(directory));
        self
    }

    /// Links to a shared library, which is found again at run time.
    pub fn link(mut self, library: impl AsRef<Path>) -> Self {
        self.libraries.push(library.as_ref().to_owned());
        self
    }

    /// Adds flags. They follow the sources, so `-l` works.
    pub fn flags(mut self, flags: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Self {
        self.flags.extend(flags.into_iter().map(|flag| flag.as_ref().to_owned()));
        self
    }

    /// Provides `#include <roctx.h>` and links to [`roctx_stub`].
    pub fn roctx(mut self) -> Self {
        self.roctx = true;
        self.include("examples/roctx-stub")
    }

    /// Returns the built file. A missing compiler skips the test; a compile error fails it.
    #[track_caller]
    pub fn compile(mut self) -> Option<PathBuf> {
        let compiler = tool(&self.compiler)?;
        if self.roctx {
            self.libraries.push(roctx_stub()?);
        }
        let arguments = self.arguments()?;
        let key = self.key(&compiler, &arguments);
        let directory = profile_dir().join("test-programs").join(format!("{key:016x}"));
        fs::create_dir_all(&directory).expect("the folder of test programs");

        let lock = File::create(directory.join(".lock")).expect("a lock file");
        lock.lock().expect("a lock");
        let (output, done) = (directory.join(&self.name), directory.join(".done"));
        if !done.exists() {
            Cmd::new(compiler).current_dir(&directory).args(arguments).succeeds();
            File::create(done).expect("a marker file");
        }
        Some(output)
    }

    fn arguments(&mut self) -> Option<Vec<OsString>> {
        let mut arguments: Vec<OsString> = ["-O1", "-g", "-pthread"].map(Into::into).into();
        if self.hip {
            self.includes.push(cached("libamdhip64-dev/usr/include")?);
            self.libraries.push(rocm_path()?.join("lib/libamdhip64.so"));
            let device = ["-x", "hip", "--offload-arch=gfx90a", "-nogpulib", "-nogpuinc"];
            let host = ["-no-hip-rt", "-D__HIP_PLATFORM_AMD__", "-w"];
            arguments.extend(device.into_iter().chain(host).map(Into::into));
            // HIP needs the newer libstdc++ beside it, which only the loader will see.
            arguments.push("-Wl,--allow-shlib-undefined".into());
        }
        if self.loads_hip {
            arguments.extend(loader_flags()?);
        }
        for directory in &self.includes {
            arguments.extend(["-I".into(), directory.into()]);
        }
        arguments.extend(self.sources.iter().map(Into::into));
        if self.hip {
            arguments.extend(["-x".into(), "none".into()]);
        }
        for library in &self.libraries {
            let directory = library.parent().expect("a library's folder");
            arguments.extend([library.into(), "-Xlinker".into(), "-rpath".into()]);
            arguments.extend(["-Xlinker".into(), directory.into()]);
        }
        arguments.extend(self.flags.iter().cloned());
        arguments.extend(["-o".into(), self.name.clone()]);
        Some(arguments)
    }

    /// Covers the compiler, its arguments, the sources and the headers next to them.
    fn key(&self, compiler: &Path, arguments: &[OsString]) -> u64 {
        let mut hasher = DefaultHasher::new();
        (compiler, compiler.metadata().and_then(|file| file.modified()).ok()).hash(&mut hasher);
        arguments.hash(&mut hasher);
        let source_folders = self.sources.iter().filter_map(|source| source.parent());
        let folders = source_folders.chain(self.includes.iter().map(PathBuf::as_path));
        for file in self.sources.iter().cloned().chain(folders.flat_map(headers_in)) {
            let contents = fs::read(&file);
            contents.unwrap_or_else(|e| panic!("{}: {e}", file.display())).hash(&mut hasher);
        }
        hasher.finish()
    }
}

fn headers_in(directory: &Path) -> Vec<PathBuf> {
    let is_header = |path: &PathBuf| {
        path.extension().is_some_and(|found| HEADER_EXTENSIONS.iter().any(|known| found == *known))
    };
    let entries = fs::read_dir(directory).into_iter().flatten().flatten();
    let mut headers: Vec<_> = entries.map(|entry| entry.path()).filter(is_header).collect();
    headers.sort();
    headers
}

/// Our do-nothing ROCTX library, which has the functions of both of AMD's.
pub fn roctx_stub() -> Option<PathBuf> {
    Build::c("examples/roctx-stub/roctx.c").shared("libroctx-stub.so").compile()
}
