//! Notices traced programs that do work which no runtime sees, so that the run can say so.

use foldhash::HashSet;
use object::{Object, ObjectSymbol};
use rocsys_system::debug_info::ElfFile;
use std::{fs, path::PathBuf};

/// Programs that have a daemon or another host start their commands.
const REMOTE_STARTERS: [&str; 11] = [
    "srun", "ssh", "rsh", "pdsh", "aprun", "jsrun", "blaunch", "qrsh", "docker", "podman",
    "kubectl",
];
/// One of these is set for every rank.
const RANK_VARIABLES: [&[u8]; 5] =
    [b"PMI_RANK=", b"PMIX_RANK=", b"OMPI_COMM_WORLD_RANK=", b"PALS_RANKID=", b"SLURM_PROCID="];

/// Each program is looked at once.
#[derive(Default)]
pub(crate) struct OutOfReach {
    starters: HashSet<String>,
    ranks: HashSet<PathBuf>,
}

impl OutOfReach {
    /// The loss to report if the program starts commands outside the process tree.
    pub(crate) fn remote_commands(&mut self, name: &str) -> Option<String> {
        (REMOTE_STARTERS.contains(&name) && self.starters.insert(name.to_owned())).then(|| {
            format!(
                "{name} starts its commands outside this run, where they may not be traced; put \
                 rocsys-run after {name} or, if they do not matter, add {name} to ROCSYS_ALLOW_UNTRACED"
            )
        })
    }

    /// The loss to report if the process is a rank whose program has MPI linked into it.
    pub(crate) fn static_mpi(&mut self, pid: u32, name: &str) -> Option<String> {
        let environment = fs::read(format!("/proc/{pid}/environ")).ok()?;
        let mut entries = environment.split(|&byte| byte == 0);
        entries.find(|entry| RANK_VARIABLES.iter().any(|start| entry.starts_with(start)))?;
        let link = PathBuf::from(format!("/proc/{pid}/exe"));
        self.ranks.insert(fs::read_link(&link).ok()?).then_some(())?;
        let file = ElfFile::open(&link).ok()?;
        let elf = file.parse()?;
        // Stubs for serial builds have no profiling interface.
        let mut symbols = elf.symbols().chain(elf.dynamic_symbols());
        symbols.any(|it| !it.is_undefined() && it.name_bytes() == Ok(b"PMPI_Init")).then(|| {
            format!(
                "the MPI calls of {name} are not recorded, since its MPI is linked statically; link \
                 it dynamically, or leave MPI out with -E mpip"
            )
        })
    }
}
