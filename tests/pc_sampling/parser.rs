//! The library's contract: statuses, grants and the two tables.

use rocsys_compute::pc_sampling::Architecture::{self, Gfx9, Gfx11, Gfx12, Gfx950};
use rocsys_compute::pc_sampling::{
    CodeObject, CodeObjectTable, Dispatch, HostTrapRecord, Location, Parser, Record, Status,
    StochasticRecord, TrapId,
};

use crate::buffer::{Buffer, Recorder};

fn five_samples() -> Buffer {
    let mut buffer = Buffer::default();
    buffer.dispatch(0, [0, 0, 4], 1).batch(0, 0).batch(0, 5);
    (0..5).for_each(|pc| _ = buffer.sample(pc, 0));
    buffer
}

#[test]
fn records_have_the_sizes_of_the_c_structures() {
    assert_eq!((size_of::<HostTrapRecord>(), size_of::<StochasticRecord>()), (88, 104));
}

#[test]
fn architectures_are_named_by_target_family_or_version() {
    let names =
        ["gfx90a", "gfx942:xnack-", "gfx9", "90402", "gfx950", "gfx1100", "GFX1201", "gfx12"];
    let found = names.map(|name| name.parse::<Architecture>().unwrap());
    assert_eq!(found, [Gfx9, Gfx9, Gfx9, Gfx9, Gfx950, Gfx11, Gfx12, Gfx12]);
    for name in ["gfx1030", "gfx803", "gfx", "gfx9é", "mi300", ""] {
        assert!(name.parse::<Architecture>().is_err(), "{name}");
    }
}

#[test]
fn a_short_grant_is_followed_by_a_request_for_the_rest() {
    let mut sink = Recorder::<HostTrapRecord, _>::granting(|wanted| wanted.min(2));
    Parser::new().parse(Gfx9, &five_samples().0, &mut sink).unwrap();
    assert_eq!(sink.requests, [5, 3, 1]);
}

#[test]
fn granting_nothing_or_too_much_stops_the_parse() {
    let mut memory = [HostTrapRecord::default(); 3];
    let error = Parser::new().parse(Gfx9, &five_samples().0, &mut &mut memory[..]).unwrap_err();
    assert_eq!((error.status(), error.offset), (Status::CallbackError, 6 * 64));
    assert_eq!(memory.map(|record| record.sample().unwrap().location.offset), [0, 1, 2]);

    let mut sink = Recorder::<HostTrapRecord, _>::granting(|wanted| wanted + 1);
    let error = Parser::new().parse(Gfx9, &five_samples().0, &mut sink).unwrap_err();
    assert_eq!((error.status(), error.summary.samples), (Status::CallbackError, 0));
}

#[test]
fn a_sink_may_change_the_tables() {
    let parser = Parser::new();
    let mut sink = Recorder::<HostTrapRecord, _>::granting(|wanted| {
        if wanted == 2 {
            parser.dispatches().remove(0, TrapId(0));
        }
        1
    });
    assert_eq!(parser.parse(Gfx9, &five_samples().0, &mut sink).unwrap().unmatched, 2);
}

#[test]
fn a_huge_queue_is_registered_but_reported() {
    let mut buffer = Buffer::default();
    buffer.dispatch(0, [0, 9, 1 << 25], 1).batch(0, 1).sample(0, 9);
    let summary = Parser::new().parse(Gfx9, &buffer.0, &mut Vec::<HostTrapRecord>::new()).unwrap();
    assert_eq!((summary.status(), summary.unmatched), (Status::ParserError, 0));
}

#[test]
fn a_finished_dispatch_resolves_samples_until_it_is_dropped() {
    let parser = Parser::new();
    let map = parser.dispatches();
    map.register(3, TrapId(0), Dispatch { id: 1, internal: 2, external: 3 });
    let unmatched = |device| {
        let mut records = Vec::<HostTrapRecord>::new();
        parser.parse_samples(Gfx9, device, &[[0; 64]], &mut records).unwrap().unmatched
    };
    map.mark_finished(3, 2);
    map.mark_finished(3, 77);
    assert_eq!((unmatched(3), unmatched(4)), (0, 1));
    assert_eq!(map.drop_finished(3), 1);
    assert_eq!((unmatched(3), map.drop_finished(3)), (1, 0));
}

#[test]
fn code_objects_never_overlap() {
    let table = CodeObjectTable::default();
    let insert = |id, base, size| table.insert(CodeObject { id, base, size });
    assert!(insert(1, 100, 10) && insert(2, 110, 10) && insert(3, 90, 10));
    assert!(!insert(4, 119, 5) && !insert(4, 80, 11) && !insert(4, 0, 1000) && !insert(4, 5, 0));
    assert_eq!(table.remove(105, 1).map(|object| object.id), Some(1));
    assert_eq!(table.remove(100, 10), None);
    assert_eq!(table.locate(109), Location { code_object: 0, offset: 109 });
    assert_eq!(table.locate(110), Location { code_object: 2, offset: 0 });
}
