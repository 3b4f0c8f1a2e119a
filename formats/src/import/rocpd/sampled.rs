//! The call-stack samples and the polled counters of a database.

use super::{Fault, Places, Tables};
use crate::import::trace::Trace;
use foldhash::HashMap;
use rocsys_trace_schema::{Counter, Frame, SampleClock};

/// As a list in SQL.
pub(super) const SAMPLE_CATEGORIES: &str = "('timer_sampling', 'overflow_sampling')";
/// A deeper stack loses its innermost frames.
const MAX_FRAMES: usize = 4096;

/// A sample is a region for each of its frames, all with the same times, outermost first.
pub(super) fn read_samples(
    tables: &Tables<'_>,
    places: &Places,
    trace: &mut Trace,
) -> Result<(), Fault> {
    let query = format!(
        "select r.tid, r.start, r.\"end\", n.string, e.call_stack, e.line_info,
                e.id in (select s.event_id from <sample> s join <track> t on t.id = s.track_id
                         join <string> n on n.id = t.name_id where n.string like '%Real Time%')
         from <region> r cross join <event> e on e.id = r.event_id
         cross join <string> c on c.id = e.category_id left join <string> n on n.id = r.name_id
         where c.string in {SAMPLE_CATEGORIES} order by r.id"
    );
    let (mut current, mut frames) = (None, Vec::new());
    let mut add = |sample: Option<[i64; 4]>, frames: &mut Vec<Frame>| {
        let Some([thread, begin, end, is_real_time]) = sample else { return Ok(()) };
        let clock = if is_real_time == 0 { SampleClock::CpuTime } else { SampleClock::RealTime };
        match places.threads.get(&thread) {
            Some(&thread) => trace.sample(thread, begin..end, clock, frames)?,
            None => trace.unreadable_events += 1,
        }
        frames.clear();
        Ok::<_, Fault>(())
    };
    tables.for_each(&query, |row| {
        let sample = Some([0, 1, 2, 6].map(|column| row.number(column)));
        if sample != current {
            add(std::mem::replace(&mut current, sample), &mut frames)?;
        }
        let place = row.json(5).get("lineinfo").text();
        let (file, line) = place.rsplit_once(':').unwrap_or_default();
        frames.extend((frames.len() < MAX_FRAMES).then(|| Frame {
            function: row.text(3).into(),
            module: row.json(4).get("file").text().into(),
            file: file.into(),
            line: line.parse().unwrap_or(0),
            ..Frame::default()
        }));
        Ok(())
    })?;
    add(current, &mut frames)
}

pub(super) fn read_counters(
    tables: &Tables<'_>,
    places: &Places,
    trace: &mut Trace,
) -> Result<(), Fault> {
    let mut described = HashMap::default();
    tables.for_each("select id, pid, agent_id, name, symbol, units from <info_pmc>", |row| {
        let [name, title, unit] = [3, 4, 5].map(|column| row.text(column).into_owned());
        let device = row.optional(2).and_then(|agent| places.gpus.get(&agent)).copied();
        let title = device
            .filter(|_| !places.is_ours)
            .map_or(title.clone(), |it| format!("{title} [{it}]"));
        if let Some(&process) = places.processes.get(&row.number(1)) {
            let counter = Counter { process, device, tid: None, name, title, unit };
            described.insert(row.number(0), counter);
        }
        Ok(())
    })?;
    // The time of a reading is that of the samples of its event. Hardware counters have none.
    let query = "select p.pmc_id, s.time, p.value from <pmc_event> p left join
                 (select event_id, min(timestamp) as time from <sample> group by event_id) s
                 on s.event_id = p.event_id";
    let (mut ids, mut untimed) = (HashMap::default(), 0);
    tables.for_each(query, |row| {
        if let Some(counter) = row.optional(1).and_then(|_| described.remove(&row.number(0))) {
            ids.insert(row.number(0), trace.places.add_counter(counter)?);
        }
        match (ids.get(&row.number(0)), row.optional(1), row.0.get(2)) {
            (Some(&counter), Some(time), Ok(value)) => trace.reading(counter, time, value)?,
            _ => untimed += 1,
        }
        Ok(())
    })?;
    trace.leave_out("values of hardware counters", untimed);
    Ok(())
}
