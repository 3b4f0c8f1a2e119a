//! Sends commands to the ranks of one job, and waits for their answers.

use anyhow::{Context, Result, ensure};
use rocsys::messages::shell_word;
use rocsys_collector::control::{
    Command, ControlFolder, Identity, Member, Outcome, VERSION, pid_space,
};
use rocsys_report::text::{duration, ranks};
use rocsys_system::procfs::Status;
use std::{
    collections::{BTreeMap, BTreeSet},
    io::ErrorKind,
    path::PathBuf,
    sync::LazyLock,
    thread,
    time::{Duration, Instant},
};

const ANSWER_TIMEOUT: Duration = Duration::from_secs(10);
/// More ranks than any job has. The count comes from a variable, and may be nonsense.
const MAX_RANKS: u32 = 1 << 22;

pub(crate) struct Folder {
    pub directory: PathBuf,
    pub folder: ControlFolder,
}

impl Folder {
    fn names(&self) -> Vec<String> {
        self.folder.member_names().unwrap_or_default()
    }

    /// Whether it is one of several, as with `%rank%` in the path.
    pub(crate) fn is_part_of_job(&self) -> bool {
        let names = self.names();
        let first = names.iter().find_map(|name| self.folder.read_member(name).ok()?);
        first.is_some_and(|it| {
            it.identity.rank_count.is_some_and(|count| count as usize > names.len())
        })
    }
}

/// What is known of one rank.
pub(crate) struct Answer {
    /// The position of its folder.
    folder: usize,
    directory: PathBuf,
    pub member: Member,
    outcome: Option<Outcome>,
    /// Why the rank failed, worded to follow its name, such as "ended meanwhile".
    problem: Option<String>,
}

impl Answer {
    pub(crate) fn file(&self) -> Option<PathBuf> {
        Some(self.directory.join(self.outcome.as_ref()?.file.as_ref()?))
    }

    pub(crate) fn recording(&self) -> PathBuf {
        self.directory.join(&self.member.identity.recording)
    }

    /// Only a process on this host can be known to have been killed.
    fn is_killed(&self) -> bool {
        static OWN_SPACE: LazyLock<String> = LazyLock::new(pid_space);
        let Identity { pid_space, collector_pid, .. } = &self.member.identity;
        let is_alive = || Status::of(*collector_pid).is_ok_and(|it| it.state() != Some('Z'));
        !pid_space.is_empty() && *pid_space == *OWN_SPACE && !is_alive()
    }
}

pub(crate) struct Job {
    /// Each folder, with the number of the last command that was posted in it.
    folders: Vec<(Folder, u64)>,
    /// By rank. A run without a rank has the key 0.
    members: BTreeMap<u32, Answer>,
}

impl Job {
    /// Groups folders into jobs. Two folders that have the same rank belong to different jobs.
    pub(crate) fn group(folders: Vec<Folder>) -> Vec<Self> {
        let mut jobs = Vec::<(BTreeSet<String>, Vec<Folder>)>::new();
        for folder in folders {
            let names = folder.names();
            match jobs.iter_mut().find(|job| names.iter().all(|name| !job.0.contains(name))) {
                Some(job) => {
                    job.0.extend(names);
                    job.1.push(folder);
                }
                None => jobs.push((BTreeSet::from_iter(names), vec![folder])),
            }
        }
        let job = |(_, folders): (_, Vec<_>)| {
            let mut job = Self {
                folders: folders.into_iter().map(|it| (it, 0)).collect(),
                members: BTreeMap::new(),
            };
            job.find_new_members();
            Some(job).filter(|job| !job.members.is_empty())
        };
        jobs.into_iter().filter_map(job).collect()
    }

    fn find_new_members(&mut self) {
        for (position, (folder, _)) in self.folders.iter().enumerate() {
            for rank in folder.names().iter().flat_map(|name| name.parse::<u32>()) {
                if !self.members.contains_key(&rank)
                    && let Ok(Some(member)) = folder.folder.read_member(&rank.to_string())
                {
                    let directory = folder.directory.clone();
                    self.members.insert(
                        rank,
                        Answer {
                            folder: position,
                            directory,
                            member,
                            outcome: None,
                            problem: None,
                        },
                    );
                }
            }
        }
    }

    pub(crate) fn has_recording(&self, name: &str) -> bool {
        self.members.values().any(|it| it.member.identity.recording == name)
    }

    pub(crate) fn may_be_running(&self) -> bool {
        !self.members.values().all(Answer::is_killed)
    }

    /// The ranks that have done all that was asked so far, in order.
    pub(crate) fn answers(&self) -> impl Iterator<Item = &Answer> + Clone {
        self.members.values().filter(|it| it.problem.is_none())
    }

    fn identity(&self) -> Identity {
        self.members.values().next().map(|it| it.member.identity.clone()).unwrap_or_default()
    }

    /// The ranks that should be traced, and have not started or have ended.
    fn absent_ranks(&self) -> Vec<u32> {
        let Identity { rank_count, traced_ranks, .. } = self.identity();
        let is_absent = |rank: &u32| {
            traced_ranks.iter().any(|it| it.contains(rank)) && !self.members.contains_key(rank)
        };
        (0..rank_count.unwrap_or(0).min(MAX_RANKS)).filter(is_absent).collect()
    }

    pub(crate) fn send(&mut self, make: impl Fn(u32) -> Command) -> Result<()> {
        for (Folder { directory, folder }, number) in &mut self.folders {
            *number = folder
                .post(&make)
                .with_context(|| format!("cannot leave a command in {}", shell_word(directory)))?;
        }
        Ok(())
    }

    /// This comes before every other command. It finds out who is there without leaving an order
    /// behind in a dead run's folder, and has all ranks ready to obey the next at the same time.
    pub(crate) fn ask_for_status(&mut self, timeout: Option<Duration>) -> Result<()> {
        let identity = self.identity();
        ensure!(
            identity.version == VERSION,
            "the run was started by another release of rocsys; use that one's rocsys-control"
        );
        let timeout = timeout.unwrap_or(ANSWER_TIMEOUT + 2 * identity.poll_interval());
        let began = Instant::now();
        while !self.absent_ranks().is_empty() && began.elapsed() < timeout / 2 {
            thread::sleep(identity.poll_interval());
            self.find_new_members();
        }
        self.send(|_| Command::Status)?;
        self.wait(Some(timeout), "did not answer", |answer, number| answer.member.seen >= number);
        Ok(())
    }

    /// Waits until the last command has been carried out or, with `ends_window`, until the
    /// recording window that it started has ended.
    pub(crate) fn await_outcomes(&mut self, ends_window: bool, timeout: Option<Duration>) {
        self.wait(timeout, "did not finish", |answer, number| {
            let mut outcomes = answer.member.outcomes.iter();
            answer.outcome =
                outcomes.find(|it| (it.command, it.ends_window) == (number, ends_window)).cloned();
            let error = answer.outcome.as_ref().and_then(|it| it.error.as_ref());
            answer.problem = error.map(|error| format!("could not do it: {error}"));
            answer.outcome.is_some()
        });
    }

    fn wait(
        &mut self,
        timeout: Option<Duration>,
        failure: &str,
        is_done: impl Fn(&mut Answer, u64) -> bool,
    ) {
        let began = Instant::now();
        let mut waiting =
            Vec::from_iter(self.members.iter_mut().filter(|it| it.1.problem.is_none()));
        loop {
            let round = Instant::now();
            waiting.retain_mut(|(rank, answer)| {
                let (Folder { folder, .. }, number) = &self.folders[answer.folder];
                match folder.read_member(&rank.to_string()) {
                    Ok(Some(member)) => answer.member = member,
                    Err(error) if error.kind() == ErrorKind::NotFound => {
                        answer.problem = Some("ended meanwhile".to_owned())
                    }
                    Ok(None) | Err(_) => {}
                }
                if answer.problem.is_some() || is_done(answer, *number) {
                    return false;
                }
                answer.problem =
                    answer.is_killed().then(|| "lost its collector, which was killed".to_owned());
                answer.problem.is_none()
            });
            if waiting.is_empty() {
                return;
            }
            if let Some(timeout) = timeout.filter(|&timeout| began.elapsed() >= timeout) {
                let problem = format!("{failure} in {}", duration(timeout.as_nanos() as u64));
                return waiting.into_iter().for_each(|it| it.1.problem = Some(problem.clone()));
            }
            // Reading thousands of files without a pause would slow the file system for the job.
            let pause =
                (began.elapsed() / 8).clamp(Duration::from_millis(2), Duration::from_millis(250));
            thread::sleep(pause.max(round.elapsed()));
        }
    }

    /// The ranks that have not done all that was asked, by the reason.
    pub(crate) fn failures(&self) -> BTreeMap<&str, Vec<u32>> {
        let mut by_problem = BTreeMap::<_, Vec<_>>::new();
        for (&rank, answer) in &self.members {
            answer
                .problem
                .iter()
                .for_each(|it| by_problem.entry(it.as_str()).or_default().push(rank));
        }
        let absent = Some(self.absent_ranks()).filter(|it| !it.is_empty());
        by_problem.extend(absent.map(|it| ("had not started yet, or had ended", it)));
        by_problem
    }

    /// A sentence for each of the [`failures`](Self::failures).
    pub(crate) fn problems(&self) -> Vec<String> {
        const NAMED_AT_MOST: usize = 4;
        let is_job = self.identity().rank.is_some();
        let sentence = |(problem, failed): (&str, Vec<u32>)| {
            let known = failed.iter().filter_map(|rank| self.members.get(rank));
            let hosts = BTreeSet::from_iter(known.map(|it| it.member.identity.host.as_str()));
            let named = Vec::from_iter(hosts.iter().copied().take(NAMED_AT_MOST)).join(", ");
            let hosts = match hosts.len() {
                0 => String::new(),
                1..=NAMED_AT_MOST => format!(" on {named}"),
                count => format!(" on {named} and {} more hosts", count - NAMED_AT_MOST),
            };
            format!(
                "{}{hosts} {problem}",
                if is_job { ranks(&failed) } else { "the run".to_owned() }
            )
        };
        let failures = self.failures();
        let more = failures.values().skip(NAMED_AT_MOST).map(Vec::len).sum::<usize>();
        let rest = (more > 0).then(|| format!("{more} more ranks failed for other reasons"));
        failures.into_iter().take(NAMED_AT_MOST).map(sentence).chain(rest).collect()
    }
}
