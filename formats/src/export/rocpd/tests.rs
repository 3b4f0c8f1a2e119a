use super::{ROCPD, TimelineOptions};
use rocsys_trace_schema::*;
use rusqlite::{Connection, functions::FunctionFlags, types::ValueRef};
use std::rc::Rc;
use tempfile::NamedTempFile;

const HOSTILE: &str = "a \"b\", 'c');\nDROP TABLE rocpd_string; --";

fn record(host: &str, write: impl FnOnce(&mut Recorder, ThreadId)) -> NamedTempFile {
    let file = NamedTempFile::new().unwrap();
    let host = Host { name: host.into(), machine_id: "one image".into(), ..Host::default() };
    let origin = Origin { host, ..Origin::default() };
    let mut recorder = Recorder::new(file.reopen().unwrap(), origin).unwrap();
    let devices = vec![Device { node: 2, architecture: "gfx90a".into(), ..Device::default() }];
    let process = recorder.add_process(&Process { pid: 70, devices, ..Process::default() });
    let thread = recorder.add_thread(&Thread { process, tid: 71, ..Thread::default() });
    write(&mut recorder, thread);
    recorder.finish(None).unwrap();
    file
}

struct Database {
    connection: Connection,
    _file: NamedTempFile,
}

impl Database {
    fn of(recordings: &[NamedTempFile]) -> Self {
        let file = NamedTempFile::new().unwrap();
        let mut writer = (ROCPD.create)(file.path(), &Origin::default()).unwrap();
        for recording in recordings {
            let recording = Recording::open(recording).unwrap();
            let mut sink = writer.add_run(recording.run(), TimelineOptions::default()).unwrap();
            recording.replay(&mut *sink).unwrap();
        }
        writer.finish().unwrap();
        let connection = Connection::open(&file).unwrap();
        connection
            .create_scalar_function("sqrt", 1, FunctionFlags::default(), |call| {
                Ok(call.get::<Option<f64>>(0)?.map(f64::sqrt))
            })
            .unwrap();
        let database = Self { connection, _file: file };
        assert_eq!(database.rows("PRAGMA integrity_check"), ["ok"]);
        assert_eq!(database.rows("PRAGMA foreign_key_check"), [""; 0]);
        database
    }

    fn rows(&self, query: &str) -> Vec<String> {
        let mut statement = self.connection.prepare(query).unwrap();
        let width = statement.column_count();
        let show = |value: ValueRef<'_>| match value {
            ValueRef::Integer(number) => number.to_string(),
            ValueRef::Real(number) => number.to_string(),
            ValueRef::Text(text) => String::from_utf8_lossy(text).into(),
            _ => "null".into(),
        };
        let rows = statement.query_map([], |row| {
            Ok((0..width).map(|at| show(row.get_ref_unwrap(at))).collect::<Vec<_>>().join("|"))
        });
        rows.unwrap().map(Result::unwrap).collect()
    }
}

fn work<'a>(name: &'a str, operation: Operation<&'a str>, span: [Nanos; 2]) -> GpuWork<&'a str> {
    let ([begin, end], process) = (span, ProcessId(0));
    let (device, queue, stream, correlation, launch) = (0, 0, 1, 0, None);
    GpuWork {
        process,
        name,
        operation,
        device,
        queue,
        stream,
        begin,
        end,
        correlation,
        launch,
        graph: 0,
    }
}

fn call(recorder: &mut Recorder, time: Nanos, name: &str, args: &[(&str, Value<&str>)]) -> Link {
    let thread = ThreadId(0);
    let roles = match name {
        "cudaHostAlloc" => Roles::ALLOCATES | Roles::HOST_MEMORY,
        "hipMalloc" | "cudaMalloc" | "cuMemAlloc" => Roles::ALLOCATES,
        "hipFree" | "cudaFree" => Roles::FREES,
        _ => Roles::STARTS_LINKS,
    };
    let event_type = recorder.declare(EventType {
        begin_fields: args.iter().map(|arg| Field::new(arg.0, arg.1.value_type())).collect(),
        ..EventType::of_call(name, "hip_call", "rocm_hip_api", Roles::GPU_API | roles)
    });
    let args = &Vec::from_iter(args.iter().map(|arg| Some(arg.1.clone())));
    let details = Details { correlation: time, args, ..Details::default() };
    let call = recorder.begin_with(thread, time, event_type, details);
    recorder.end(thread, call, time + 5, Ending::Normal);
    Link { thread, slice: call, begin: time, ordinal: 0 }
}

fn gpu_program(recorder: &mut Recorder, thread: ThreadId) {
    let step = recorder.begin(thread, 10, EventTypeId::PUSHED_RANGE, "step");
    let pointer = ("ptr", Value::Pointer(0x1000));
    let size = ("size", Value::Unsigned(64));
    call(recorder, 20, "hipMalloc", &[pointer.clone(), size]);
    let stream = ("stream", Value::Pointer(0xa0));
    let stream_id = ("stream_id", Value::Unsigned(1));
    let launch = Some(call(recorder, 30, "hipLaunchKernel", &[stream, stream_id]));
    call(recorder, 40, "hipFree", &[pointer]);
    recorder.end(thread, step, 50, Ending::Unfinished);
    let (grid, workgroup) = (Extent([512, 2, 1]), Extent([256, 1, 1]));
    let shape = Some(KernelShape { grid, workgroup, shared_bytes: 8, resources: None });
    let kernel = Operation::Kernel { symbol: "_Z1kv", shape };
    // Long enough that their squares overflow an integer, and drown the variance in a real.
    recorder.gpu_work(&GpuWork { launch, ..work("k()", kernel.clone(), [100, 4_000_000_098]) });
    recorder.gpu_work(&work("k()", kernel.clone(), [100, 4_000_000_100]));
    recorder.gpu_work(&work("k()", kernel, [100, 4_000_000_102]));
    let direction = Direction::DeviceToHost;
    let copy = Operation::Copy { direction, bytes: 64, source: 0x1000, destination: 16 };
    recorder.gpu_work(&work(direction.name(), copy, [200, 300]));
    recorder.gpu_work(&work(FILL_NAME, Operation::Fill { bytes: 32 }, [300, 350]));
}

#[test]
fn gpu_work_reaches_every_view_and_names_its_call() {
    let database = Database::of(&[record("a", gpu_program)]);
    assert_eq!(
        database.rows(
            "SELECT k.name, k.pid, k.tid, agent_abs_index, queue, stream, stream_id, grid_x, \
             workgroup_x, call.name, around.name, around.extdata ->> 'ending' FROM kernels k \
             JOIN regions call USING (stack_id) \
             JOIN regions around ON around.stack_id = k.parent_stack_id"
        ),
        ["k()|70|71|2|Queue 0|Stream 1|1|512|256|hipLaunchKernel|step|unfinished"]
    );
    assert_eq!(database.rows("SELECT * FROM top_kernels"), ["k()|3|12000000|4000000|100"]);
    assert_eq!(
        database.rows(r#"SELECT calls, "DURATION (nsec)", VARIANCE, STD_DEV FROM kernel_summary"#),
        ["3|12000000000|4|2"]
    );
    assert_eq!(
        database
            .rows("SELECT name, size, src_agent_type, dst_agent_type, queue_id FROM memory_copies"),
        ["MEMORY_COPY_DEVICE_TO_HOST|64|GPU|CPU|0", "MEMORY_FILL|32|GPU|GPU|0"]
    );
    assert_eq!(
        database.rows("SELECT type, address, size, agent_name FROM memory_allocations"),
        ["ALLOC|null|64|gfx90a", "FREE|4096|0|gfx90a"]
    );
    assert_eq!(database.rows("SELECT arg_value, stream_name FROM stream_args"), ["0xa0|Stream 1"]);
    assert_eq!(database.rows("SELECT round(sum(percentage), 6), count(*) FROM top"), ["100|7"]);
    assert_eq!(database.rows("SELECT type, GpuTime FROM busy"), ["CPU|100", "GPU|12000000050"]);
    let views = database.rows("SELECT name FROM sqlite_master WHERE type = 'view'");
    assert_eq!(views.len(), 20 + 25);
    for view in views {
        database.rows(&format!("SELECT * FROM {view}"));
    }
}

#[test]
fn cuda_allocations_have_rows_although_their_calls_name_no_pointer() {
    let recording = record("a", |recorder, _| {
        for (time, name) in [(10, "cudaMalloc"), (20, "cudaHostAlloc"), (30, "cuMemAlloc")] {
            call(recorder, time, name, &[("size", Value::Unsigned(time))]);
        }
        call(recorder, 40, "cudaFree", &[("ptr", Value::Pointer(0))]);
    });
    assert_eq!(
        Database::of(&[recording]).rows("SELECT type, size, agent_type FROM memory_allocations"),
        ["ALLOC|10|GPU", "ALLOC|20|CPU", "ALLOC|30|GPU"]
    );
}

#[test]
fn each_process_under_mpirun_has_its_own_rank() {
    let recording = record("a", |recorder, _| {
        recorder.add_process(&Process { pid: 72, rank: Some(3), ..Process::default() });
    });
    assert_eq!(
        Database::of(&[recording]).rows("SELECT pid, extdata ->> 'rank' FROM rocpd_info_process"),
        ["70|null", "72|3"]
    );
}

#[test]
fn runs_with_equal_pids_and_machine_ids_stay_apart() {
    let database = Database::of(&["a", "b", "b"].map(|host| record(host, gpu_program)));
    assert_eq!(database.rows("SELECT hostname, pid FROM processes"), ["a|70", "b|70", "b|70"]);
    assert_eq!(
        database.rows("SELECT min(id), count(DISTINCT nid) FROM rocpd_info_process"),
        ["70|2"]
    );
    assert_eq!(database.rows("SELECT count(*) FROM kernels JOIN regions USING (stack_id)"), ["3"]);
    assert_eq!(database.rows("SELECT total_calls FROM top_kernels"), ["9"]);
    assert_eq!(
        database
            .rows("SELECT value ->> '$.remarks[0]' FROM rocpd_metadata WHERE tag = 'rocsys_trust'"),
        ["1 unfinished range ended with their thread or the run"; 3]
    );
}

#[test]
fn a_name_keeps_its_text_and_its_row_after_the_recording_forgets_it() {
    let recording = record("a", |recorder, thread| {
        recorder.instant(thread, 1, EventTypeId::MARK, HOSTILE);
        for n in 0..160_000 {
            recorder.instant(thread, 1, EventTypeId::FUNCTION, n.to_string().as_str());
        }
        recorder.instant(thread, 1, EventTypeId::MARK, HOSTILE);
    });
    let database = Database::of(&[recording]);
    assert_eq!(
        database.rows("SELECT count(*), count(DISTINCT name_id) FROM rocpd_region"),
        ["160002|160001"]
    );
    assert_eq!(database.rows("SELECT name FROM regions WHERE category != 'host'"), [HOSTILE; 2]);
    assert_eq!(database.rows("SELECT arg_value FROM events_args"), [HOSTILE; 2]);
}

#[test]
fn samples_and_readings_have_tracks_and_times() {
    let recording = record("a", |recorder, thread| {
        let frame = |function: &str| {
            let (function, file) = (function.into(), "a.c".into());
            Rc::new(Frame { function, file, line: 7, ..Frame::default() })
        };
        recorder.sample(thread, 500, 100, SampleClock::CpuTime, &[frame("main"), frame(HOSTILE)]);
        for (name, device) in [("device_temp", Some(1)), ("device_power", Some(1)), ("rss", None)] {
            let (name, title) = (name.into(), name.to_uppercase());
            let counter =
                recorder.add_counter(Counter { name, title, device, ..Counter::default() });
            recorder.reading(Reading { counter, time: 600, value: 1.5 });
        }
    });
    let database = Database::of(&[recording]);
    assert_eq!(
        database.rows(
            "SELECT a.name, b.line_info ->> 'name', b.line_info ->> 'lineinfo', b.start, b.duration \
             FROM regions a JOIN regions b ON b.parent_stack_id = a.stack_id"
        ),
        [format!("main|{HOSTILE}|a.c:7|400|100")]
    );
    assert_eq!(
        database.rows("SELECT category, name, timestamp, event_id FROM samples ORDER BY id"),
        [
            "timer_sampling|Thread 0 (S) 71|500|1",
            "timer_sampling|Thread 0 (S) 71|500|2",
            "amd_smi|DEVICE_TEMP|600|3",
            "amd_smi|DEVICE_POWER|600|3",
            "rss|RSS|600|4",
        ]
    );
    assert_eq!(database.rows("SELECT count(*) FROM pmc_info"), ["3"]);
}

#[test]
fn kernels_are_numbered_in_the_order_of_their_launches_and_keep_one_id() {
    let recording = record("a", |recorder, _| {
        let plain = call(recorder, 10, "hipLaunchKernel", &[]);
        let graph = call(recorder, 20, "hipGraphLaunch", &[]);
        let kernel = |symbol, vector_registers| {
            let resources = Some(KernelResources {
                scalar_registers: 16,
                vector_registers,
                accumulator_registers: 4,
                scratch_bytes: 48,
            });
            let shape = Some(KernelShape { resources, ..KernelShape::default() });
            Operation::Kernel { symbol, shape }
        };
        for (launch, operation, begin) in [
            (None, kernel("_Z1kv", 64), 400),
            (Some(graph), kernel("_Z1kv", 8), 200),
            (Some(Link { ordinal: 1, ..graph }), kernel("_Z1kv", 8), 100),
            (Some(plain), kernel("k()", 8), 300),
        ] {
            recorder.gpu_work(&GpuWork { launch, ..work("k()", operation, [begin, begin + 1]) });
        }
    });
    assert_eq!(
        Database::of(&[recording]).rows(
            "SELECT dispatch_id, start, kernel_id, sgpr_count, arch_vgpr_count, accum_vgpr_count, \
             d.private_segment_size FROM rocpd_kernel_dispatch d \
             JOIN rocpd_info_kernel_symbol s ON s.id = kernel_id ORDER BY 1"
        ),
        ["1|300|2|16|8|4|48", "2|100|2|16|8|4|48", "3|200|2|16|8|4|48", "4|400|1|16|64|4|48"]
    );
}

#[test]
fn every_allocation_has_an_agent_among_several_gpus() {
    let recording = record("a", |recorder, _| {
        let gpu = |index| Device { index, node: index + 1, ..Device::default() };
        let process = Process { pid: 70, devices: vec![gpu(0), gpu(1)], ..Process::default() };
        recorder.update_process(ProcessId(0), &process);
        let args = [("size", 64), ("address", 4096), ("device", 1)];
        let args = args.map(|(name, value)| (name, Value::Unsigned(value)));
        call(recorder, 10, "hipMalloc", &args);
        call(recorder, 20, "hipMalloc", &args[..1]);
    });
    assert_eq!(
        Database::of(&[recording])
            .rows("SELECT address, agent_name, agent_type_index = 1 FROM memory_allocations"),
        ["4096|GPU|1", "null|unknown GPU|0"]
    );
}

/// These demands were read in the source of AMD's `rocpd convert`.
#[test]
fn what_amds_converter_reads_is_there() {
    let recording = record("a", |recorder, thread| {
        gpu_program(recorder, thread);
        let frame = Rc::new(Frame { function: HOSTILE.into(), ..Frame::default() });
        recorder.sample(thread, 500, 100, SampleClock::CpuTime, &[frame]);
    });
    let database = Database::of(&[recording]);
    assert_eq!(
        database.rows("SELECT value FROM rocpd_metadata WHERE tag GLOB 'schema_version*'"),
        ["3.0.0", "3", "0", "0"]
    );
    assert_eq!(
        database.rows(
            "SELECT extdata ->> 'type', extdata ->> 'node_id', extdata ->> 'logical_node_type_id', \
             extdata ->> 'name', extdata ->> '$.fw_version.uCode', \
             (SELECT count(*) FROM json_each(extdata)) FROM rocpd_info_agent"
        ),
        ["1|0|0|CPU|0|59", "2|2|0|gfx90a|0|59"]
    );
    assert_eq!(
        database.rows(
            "SELECT extdata ->> 'message', json_type(extdata, '$.operation'), extdata ->> 'depth' \
             FROM regions WHERE length(extdata) > 2"
        ),
        ["step|text|null".to_owned(), format!("{HOSTILE}|text|0")]
    );
    assert_eq!(database.rows("SELECT command FROM processes"), ["70"]);
    assert_eq!(database.rows("SELECT DISTINCT extdata, length(guid) FROM rocpd_region"), ["{}|32"]);
}
