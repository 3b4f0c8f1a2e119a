//! One ring's turn in a pass. Nearly every record takes the first loop here.

use super::{Context, Stream, domains::Domains, image::Image, probes::Sites, threads::LiveThread};
use crate::clock::Ticks;
use rocsys_runtime::{
    record::{Kind, Record},
    shared::Header,
};

pub(super) struct Turn<'a> {
    pub now: Ticks,
    /// The time of the earliest record in any other ring.
    pub end: u64,
    /// Whether one thread has several rings, so that no record may run ahead of the others.
    pub is_strict: bool,
    pub header: &'a Header,
}

impl Turn<'_> {
    /// Gives the time of the first record that has to wait for other rings.
    pub(super) fn take(
        &self,
        Stream { ring, thread: owner, .. }: &mut Stream,
        image: &mut Image,
        context: &mut Context,
    ) -> Option<Ticks> {
        let own_end = if self.is_strict { self.end } else { u64::MAX };
        loop {
            let Image { threads, sites, domains, .. } = image;
            if let Some(thread) = owner.and_then(|place| threads.get(place)) {
                ring.read(self.now, |record| {
                    record.time <= own_end && self.frequent(record, thread, sites, domains, context)
                })?;
            }
            let mut has_taken = false;
            let next = ring.read(self.now, |record| {
                let end = if record.kind.is_thread_local() { own_end } else { self.end };
                let is_taken = record.time <= end && !(has_taken && is_frequent(record.kind));
                if is_taken {
                    image.take(record, owner, context);
                }
                has_taken |= is_taken;
                is_taken
            })?;
            if !has_taken {
                return Some(next);
            }
        }
    }

    /// Takes a record of a frequent kind, unless it needs a definition from another thread.
    #[inline(always)]
    fn frequent(
        &self,
        record: &Record<'_>,
        thread: &mut LiveThread,
        sites: &mut Sites,
        domains: &Domains,
        context: &mut Context,
    ) -> bool {
        let time = context.clock.nanos_at(Ticks(record.time));
        match record.kind {
            Kind::Push => {
                sites.unwind(thread, record.key, time, context);
                thread.push(record, time, context);
            }
            Kind::Pop => {
                sites.unwind(thread, record.key, time, context);
                thread.pop(record, time, context);
            }
            Kind::Mark => {
                sites.unwind(thread, record.key, time, context);
                thread.mark(record.body, time, context);
            }
            Kind::DomainPush | Kind::DomainPop if domains.can_take(record) => {
                sites.unwind(thread, record.key, time, context);
                domains.push_or_pop(record, thread, time, context);
            }
            Kind::Enter | Kind::EnterByJump => return sites.enter(thread, record, time, context),
            Kind::Exit => return sites.exit(thread, record, time, self.header, context),
            _ => return false,
        }
        true
    }
}

fn is_frequent(kind: Kind) -> bool {
    use Kind::*;
    matches!(kind, Push | Pop | Mark | DomainPush | DomainPop | Enter | EnterByJump | Exit)
}
