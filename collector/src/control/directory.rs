//! The folder in the output directory through which a run is controlled.
//!
//! ```text
//! .control-KEY/commands/N     the Nth command of the job
//! .control-KEY/members/NAME   one collector's identity, status and answers
//! ```
//!
//! It needs only what NFS and Lustre give: no locks, no notifications and no common clock.
//!
//! - A command is the text of a symbolic link, which is never followed. A link appears whole or not
//!   at all, and only one writer gets each number. A short one needs no block, so it can be made on
//!   a full disk.
//! - Readers list the commands, since opening a folder makes NFS look at it afresh.
//! - A member's file keeps its length and is overwritten in place, with a checksum.
//!
//! Only the owner can enter the folder. It is checked once it is open, and from then on reached only
//! by its descriptor, so whoever can write to the output directory cannot put another in its place.

use super::messages::{Command, Member};
use rustix::{
    fs::{self, AtFlags, Dir, Mode, OFlags},
    io::Errno,
    process::geteuid,
};
use std::{
    collections::BTreeSet,
    fs::File,
    io::{self, ErrorKind, Read},
    os::{fd::OwnedFd, unix::fs::FileExt},
    path::Path,
};

/// How the name of every such folder begins.
pub const FOLDER_PREFIX: &str = rocsys_trace_schema::RunDirectory::CONTROL_PREFIX;
const COMMANDS: &str = "commands";
const MEMBERS: &str = "members";
const MEMBER_LEN: usize = 8192;
/// Older commands are removed, but for those that a reader that has fallen behind still needs.
const COMMANDS_KEPT: u64 = 32;
const FOLDER: OFlags = OFlags::DIRECTORY.union(OFlags::NOFOLLOW).union(OFlags::CLOEXEC);
const FILE: OFlags = OFlags::NOFOLLOW.union(OFlags::NONBLOCK).union(OFlags::CLOEXEC);

#[derive(Debug, thiserror::Error)]
pub enum OpenError {
    #[error("it belongs to user {0}")]
    OtherUser(u32),
    #[error("other users can write to it")]
    NotPrivate,
    #[error(transparent)]
    Io(#[from] io::Error),
}

impl From<Errno> for OpenError {
    fn from(error: Errno) -> Self {
        Self::Io(error.into())
    }
}

pub struct ControlFolder {
    parent: OwnedFd,
    name: String,
    root: OwnedFd,
}

impl ControlFolder {
    /// Opens the folder `name` in the output directory, if it is this user's alone.
    pub fn open(directory: &Path, name: &str) -> Result<Self, OpenError> {
        let parent = fs::open(directory, OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?;
        let root = fs::openat(&parent, name, FOLDER | OFlags::PATH, Mode::empty())?;
        match fs::fstat(&root)? {
            facts if facts.st_uid != geteuid().as_raw() => Err(OpenError::OtherUser(facts.st_uid)),
            facts if facts.st_mode & 0o022 != 0 => Err(OpenError::NotPrivate),
            _ => Ok(Self { parent, name: name.to_owned(), root }),
        }
    }

    /// Makes the folder if need be, and adds `member` to it, who has seen all earlier commands.
    pub(super) fn join(
        directory: &Path,
        name: &str,
        (member_name, member): (&str, &mut Member),
    ) -> Result<Self, OpenError> {
        let mut attempt = || {
            allow(Errno::EXIST, fs::mkdir(directory.join(name), Mode::RWXU))?;
            let folder = Self::open(directory, name)?;
            for part in [MEMBERS, COMMANDS] {
                allow(Errno::EXIST, fs::mkdirat(&folder.root, part, Mode::RWXU))?;
            }
            member.seen = folder.numbers()?.last().copied().unwrap_or(0);
            folder.write_member(member_name, member).inspect_err(|_| folder.leave(member_name))?;
            Ok(folder)
        };
        // A rank that has ended already may be removing it.
        let is_gone = |error: &OpenError| matches!(error, OpenError::Io(it) if it.kind() == ErrorKind::NotFound);
        (0..5)
            .map(|_| attempt())
            .find(|it| !it.as_ref().is_err_and(is_gone))
            .unwrap_or_else(attempt)
    }

    /// The last member to leave removes the folder.
    pub(super) fn leave(&self, member_name: &str) {
        _ = fs::unlinkat(&self.root, format!("{MEMBERS}/{member_name}"), AtFlags::empty());
        if fs::unlinkat(&self.root, MEMBERS, AtFlags::REMOVEDIR).is_ok() {
            self.numbers().into_iter().flatten().for_each(|number| self.remove_command(number));
            _ = fs::unlinkat(&self.root, COMMANDS, AtFlags::REMOVEDIR);
            _ = fs::unlinkat(&self.parent, &self.name, AtFlags::REMOVEDIR);
        }
    }

    /// The numbers of the commands, in order.
    fn numbers(&self) -> io::Result<Vec<u64>> {
        let mut numbers =
            Vec::from_iter(list(&self.root, COMMANDS)?.iter().flat_map(|it| it.parse::<u64>()));
        numbers.sort_unstable();
        Ok(numbers)
    }

    fn remove_command(&self, number: u64) {
        _ = fs::unlinkat(&self.root, format!("{COMMANDS}/{number}"), AtFlags::empty());
    }

    /// The commands after the number `seen`, in order. One that is unknown counts as `Status`.
    pub(super) fn commands_after(&self, seen: u64) -> io::Result<Vec<(u64, Command)>> {
        let mut commands = Vec::new();
        for number in self.numbers()?.into_iter().filter(|&number| number > seen) {
            match fs::readlinkat(&self.root, format!("{COMMANDS}/{number}"), Vec::new()) {
                Ok(text) => commands.push((
                    number,
                    serde_json::from_slice(text.as_bytes()).unwrap_or(Command::Status),
                )),
                Err(Errno::NOENT | Errno::INVAL) => {}
                Err(error) => return Err(error.into()),
            }
        }
        Ok(commands)
    }

    /// Adds the command that `make` gives for an unused snapshot id, and gives its number.
    pub fn post(&self, make: impl Fn(u32) -> Command) -> io::Result<u64> {
        self.post_unless(|_, _| false, make)
    }

    /// If a command is there already that `serves` as well, gives the number of that instead.
    pub(super) fn post_unless(
        &self,
        serves: impl Fn(u64, &Command) -> bool,
        make: impl Fn(u32) -> Command,
    ) -> io::Result<u64> {
        const MAX_TRIES: usize = 1000;
        allow(Errno::EXIST, fs::mkdirat(&self.root, COMMANDS, Mode::RWXU))?;
        for _ in 0..MAX_TRIES {
            let earlier = self.commands_after(0)?;
            if let Some((number, _)) = earlier.iter().find(|it| serves(it.0, &it.1)) {
                return Ok(*number);
            }
            let number = earlier.last().map_or(0, |last| last.0).saturating_add(1);
            let last_id = earlier.iter().filter_map(|it| Some((it.1.snapshot_id()?, it.0))).max();
            let mut command = make(last_id.map_or(0, |it| it.0).saturating_add(1));
            if last_id.is_none() && command.snapshot_id().is_some() {
                command = make(self.last_earlier_snapshot().saturating_add(1));
            }
            let text = serde_json::to_string(&command)?;
            let path = format!("{COMMANDS}/{number}");
            match fs::symlinkat(&text, &self.root, &path) {
                Err(Errno::EXIST) => continue,
                outcome => outcome?,
            }
            let is_switch = |it: &&(_, _)| matches!(it.1, Command::Start { .. } | Command::Stop);
            let needed = [earlier.iter().rfind(is_switch).map(|it| it.0), last_id.map(|it| it.1)];
            let old = earlier.iter().map(|it| it.0).filter(|old| old + COMMANDS_KEPT < number);
            old.filter(|&old| !needed.contains(&Some(old)))
                .for_each(|old| self.remove_command(old));
            return Ok(number);
        }
        Err(io::Error::other("other commands keep coming first"))
    }

    /// An earlier run with the same names may have left snapshots, which must not be replaced.
    fn last_earlier_snapshot(&self) -> u32 {
        let names = list(&self.parent, ".").unwrap_or_default();
        let members = BTreeSet::from_iter(self.member_names().unwrap_or_default());
        let number = |name: &String| {
            let rest = name.rsplit_once("snapshot-")?.1.strip_suffix(".rocsys")?;
            let (number, id) = rest.split_once('-').unwrap_or((rest, "0"));
            number.parse().ok().filter(|_| members.contains(id))
        };
        names.iter().filter_map(number).max().unwrap_or(0)
    }

    pub(super) fn write_member(&self, name: &str, member: &Member) -> io::Result<()> {
        let mut member = member.clone();
        let mut text = serde_json::to_string(&member)?;
        while text.len() + 10 > MEMBER_LEN && !member.outcomes.is_empty() {
            member.outcomes.remove(0);
            text = serde_json::to_string(&member)?;
        }
        let mut bytes = format!("{:08x} {text}\n", crc32fast::hash(text.as_bytes())).into_bytes();
        bytes.resize(MEMBER_LEN.max(bytes.len()), b' ');
        let (path, flags) = (format!("{MEMBERS}/{name}"), FILE | OFlags::WRONLY | OFlags::CREATE);
        // Closing the file is what makes a network file system show the text to other hosts.
        File::from(fs::openat(&self.root, path, flags, Mode::RUSR | Mode::WUSR)?)
            .write_all_at(&bytes, 0)
    }

    pub fn member_names(&self) -> io::Result<Vec<String>> {
        list(&self.root, MEMBERS)
    }

    /// `None` while it is being written. It is not found once its collector has ended.
    pub fn read_member(&self, name: &str) -> io::Result<Option<Member>> {
        let file = fs::openat(&self.root, format!("{MEMBERS}/{name}"), FILE, Mode::empty())?;
        let mut bytes = Vec::with_capacity(2 * MEMBER_LEN);
        File::from(file).take(1 << 20).read_to_end(&mut bytes)?;
        Ok(parse_member(&bytes))
    }
}

fn list(folder: &OwnedFd, part: &str) -> io::Result<Vec<String>> {
    let entries = Dir::new(fs::openat(folder, part, FOLDER, Mode::empty())?)?;
    let names = entries.map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned()));
    names.filter(|name| !name.as_ref().is_ok_and(|name| name.starts_with('.'))).collect()
}

fn parse_member(bytes: &[u8]) -> Option<Member> {
    let line = bytes.split(|&byte| byte == b'\n').next()?;
    let (sum, text) = str::from_utf8(line).ok()?.split_once(' ')?;
    (u32::from_str_radix(sum, 16) == Ok(crc32fast::hash(text.as_bytes()))).then_some(())?;
    serde_json::from_str(text).ok()
}

fn allow(expected: Errno, outcome: Result<(), Errno>) -> Result<(), Errno> {
    outcome.or_else(|error| if error == expected { Ok(()) } else { Err(error) })
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;
    use std::os::unix::fs::{PermissionsExt, symlink};

    const NAME: &str = ".control-test";

    fn join(directory: &Path, name: &str) -> Result<ControlFolder, OpenError> {
        ControlFolder::join(directory, NAME, (name, &mut Member::default()))
    }

    fn snapshot(id: u32) -> Command {
        Command::Snapshot { id, stacks: false, cause: None }
    }

    #[test]
    fn ranks_that_trigger_at_once_make_one_command() {
        let directory = tempfile::tempdir().unwrap();
        let trigger = |rank: u32| {
            let folder = join(directory.path(), &rank.to_string()).unwrap();
            folder.post_unless(|_, it| it.snapshot_id().is_some(), snapshot).unwrap()
        };
        std::thread::scope(|scope| {
            let ranks = Vec::from_iter((0..32).map(|rank| scope.spawn(move || trigger(rank))));
            assert!(ranks.into_iter().all(|rank| rank.join().unwrap() == 1));
        });
        let folder = ControlFolder::open(directory.path(), NAME).unwrap();
        assert_eq!(folder.commands_after(0).unwrap(), [(1, snapshot(1))]);
        (0..32).for_each(|rank| folder.leave(&rank.to_string()));
        assert_eq!(std::fs::read_dir(directory.path()).unwrap().count(), 0);
    }

    #[test]
    fn old_commands_go_but_for_the_last_switch_and_the_last_id() {
        let directory = tempfile::tempdir().unwrap();
        let folder = join(directory.path(), "0").unwrap();
        let commands = [snapshot, snapshot, |_| Command::Stop];
        commands.into_iter().for_each(|make| _ = folder.post(make).unwrap());
        (0..100).for_each(|_| _ = folder.post(|_| Command::Status).unwrap());
        assert_eq!(folder.post(snapshot).unwrap(), 104);
        let left = folder.commands_after(0).unwrap();
        assert_eq!(left[..2], [(2, snapshot(2)), (3, Command::Stop)]);
        assert_eq!((left.len(), left.last().unwrap()), (35, &(104, snapshot(3))));
    }

    #[test]
    fn ids_go_on_from_the_snapshots_of_an_earlier_run() {
        let directory = tempfile::tempdir().unwrap();
        for name in ["snapshot-2-0.rocsys", "snapshot-9-31.rocsys", "a-snapshot-7.rocsys"] {
            std::fs::write(directory.path().join(name), "").unwrap();
        }
        let folder = join(directory.path(), "0").unwrap();
        folder.post(snapshot).unwrap();
        assert_eq!(folder.commands_after(0).unwrap(), [(1, snapshot(8))]);
    }

    #[test]
    fn a_link_or_an_open_folder_in_its_place_is_refused() {
        let [directory, elsewhere] = [(); 2].map(|()| tempfile::tempdir().unwrap());
        let path = directory.path().join(NAME);
        symlink(elsewhere.path(), &path).unwrap();
        assert!(join(directory.path(), "0").is_err());
        assert_eq!(std::fs::read_dir(elsewhere.path()).unwrap().count(), 0);
        std::fs::remove_file(&path).unwrap();
        std::fs::create_dir(&path).unwrap();
        std::fs::set_permissions(&path, PermissionsExt::from_mode(0o770)).unwrap();
        assert!(matches!(join(directory.path(), "0"), Err(OpenError::NotPrivate)));
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: prop::test_runner::RngSeed::Fixed(1),
            cases: 64,
            ..ProptestConfig::default()
        })]
        #[test]
        fn a_file_that_is_half_written_is_read_as_old_or_new_or_not_at_all(seen: [u64; 2], cut in 0..500usize) {
            let directory = tempfile::tempdir().unwrap();
            let folder = join(directory.path(), "0").unwrap();
            let members = seen.map(|seen| Member { seen, ..Member::default() });
            let [old, new] = members.each_ref().map(|member| {
                folder.write_member("0", member).unwrap();
                std::fs::read(directory.path().join(NAME).join("members/0")).unwrap()
            });
            prop_assert_eq!(parse_member(&new), Some(members[1].clone()));
            let mixed = parse_member(&[&new[..cut], &old[cut..]].concat());
            prop_assert!(mixed.is_none_or(|member| members.contains(&member)));
        }
    }
}
