//! Kernels, copies and fills: each at its logged time, on the right track, with its cause.

use rocsys_test_support::{WorkKind, also_on_hip_7, need, on_hip_7, query};

use crate::rig::{Rig, TIMES, WORK, assert_nothing_amiss, times};

#[test]
fn two_gpus_and_four_threads_give_all_twenty_thousand_kernels() {
    let rig = need!(Rig::with(|gpu| gpu.gpus(2)));
    assert_nothing_amiss(&need!(rig.scenario(&["many"])).succeeds());
    let [_, times, threads] = need!(query(
        rig.scratch.trace(),
        [
            WORK,
            TIMES,
            "select dur, count(distinct call_id), count(distinct call_track), count(distinct track),
                    sum(call = 'hipLaunchKernel' and call_ts < ts)
             from work group by dur",
        ],
    ));
    rig.assert_kernels_as_logged(&times, 20_000);
    assert_eq!(threads.lines(), [1000, 1001, 1002, 1003].map(|ns| format!("{ns}|5000|1|1|5000")));
}
also_on_hip_7!(two_gpus_and_four_threads_give_all_twenty_thousand_kernels);

#[test]
fn every_way_to_launch_gives_the_name_grid_block_and_stream() {
    let rig = need!(Rig::new());
    assert_nothing_amiss(&need!(rig.scenario(&["shapes"])).succeeds());
    let [_, times, kernels, tracks] = need!(query(
        rig.scratch.trace(),
        [
            WORK,
            TIMES,
            "select name, call, extract_arg(args, 'debug.grid_size'),
                    extract_arg(args, 'debug.workgroup_size'),
                    extract_arg(args, 'debug.group_segment_size')
             from work order by ts",
            "select distinct category, track, extract_arg(args, 'debug.stream_id') from work",
        ],
    ));
    rig.assert_kernels_as_logged(&times, 5);
    assert_eq!(
        kernels.lines(),
        [
            "void physics::stencil<float, 3>(unsigned long, float*)|hipLaunchKernel|(64,24,2)|(16,8,1)|512",
            "work(unsigned long)|hipModuleLaunchKernel|(160,2,1)|(32,2,1)|0",
            "work(unsigned long)|hipExtModuleLaunchKernel|(160,2,1)|(32,2,1)|0",
            "work(unsigned long)|hipExtLaunchKernel|(896,1,1)|(128,1,1)|0",
            "work(unsigned long)|hipLaunchKernel_spt|(2304,1,1)|(256,1,1)|0",
        ]
    );
    assert_eq!(tracks.lines(), ["rocm_hip_stream|HIP Activity Stream 1|1"]);
}
also_on_hip_7!(every_way_to_launch_gives_the_name_grid_block_and_stream);

#[test]
fn a_graph_launch_flows_to_each_kernel_and_captured_launches_to_none() {
    let rig = need!(Rig::new());
    assert_nothing_amiss(&need!(rig.scenario(&["graph"])).succeeds());
    let [_, times, launches, tracks] = need!(query(
        rig.scratch.trace(),
        [
            WORK,
            TIMES,
            "select name, (select group_concat(dur, ' ') from
                              (select dur from work where call_id = s.id order by ts))
             from slice s where name in ('hipLaunchKernel', 'hipGraphLaunch') order by ts",
            "select distinct name, track, extract_arg(args, 'debug.kernel_id') from work",
        ],
    ));
    rig.assert_kernels_as_logged(&times, 7);
    let (captured, graph) = ("hipLaunchKernel|", "hipGraphLaunch|1001 1002 1003");
    let expected = [captured, captured, captured, graph, graph, "hipLaunchKernel|1004"];
    assert_eq!(launches.lines(), expected);
    let [kernel] = &tracks.rows[..] else { panic!("one kernel on one track: {:?}", tracks.rows) };
    assert_eq!(kernel[..2], ["work(unsigned long)", "HIP Activity Stream 1"]);
}
also_on_hip_7!(a_graph_launch_flows_to_each_kernel_and_captured_launches_to_none);

/// HIP's own records give 0 bytes or the wrong direction for several of these.
#[test]
fn copies_and_fills_have_their_size_direction_and_times() {
    let rig = need!(Rig::new());
    assert_nothing_amiss(&need!(rig.scenario(&["copies"])).succeeds());
    let [_, transfers, traced_times] = need!(query(
        rig.scratch.trace(),
        [
            WORK,
            "select replace(call, 'ToSymbol', ''), name, extract_arg(args, 'debug.bytes'), category
             from work order by call_ts",
            TIMES,
        ],
    ));
    assert_eq!(
        transfers.lines(),
        [
            "hipMemcpy|MEMORY_COPY_HOST_TO_DEVICE|1048576|rocm_memory_copy",
            "hipMemcpy|MEMORY_COPY_DEVICE_TO_HOST|1048575|rocm_memory_copy",
            "hipMemcpyAsync|MEMORY_COPY_DEVICE_TO_HOST|300000|rocm_hip_stream",
            "hipMemcpyAsync|MEMORY_COPY_HOST_TO_DEVICE|400000|rocm_hip_stream",
            "hipMemcpyAsync|MEMORY_COPY_DEVICE_TO_DEVICE|500000|rocm_hip_stream",
            "hipMemsetAsync|MEMORY_FILL|600000|rocm_hip_stream",
            "hipMemcpyWithStream|MEMORY_COPY_HOST_TO_DEVICE|700000|rocm_hip_stream",
            "hipMemcpyHtoDAsync|MEMORY_COPY_HOST_TO_DEVICE|110000|rocm_hip_stream",
            "hipMemcpyDtoHAsync|MEMORY_COPY_DEVICE_TO_HOST|120000|rocm_hip_stream",
            "hipMemcpyDtoDAsync|MEMORY_COPY_DEVICE_TO_DEVICE|130000|rocm_hip_stream",
            "hipMemsetD32Async|MEMORY_FILL|140000|rocm_hip_stream",
            "hipMemset|MEMORY_FILL|150000|rocm_memory_copy",
            "hipMemcpy|MEMORY_COPY_DEVICE_TO_DEVICE|160000|rocm_memory_copy",
            "hipMemcpy|MEMORY_COPY_HOST_TO_DEVICE|170000|rocm_memory_copy",
            "hipMemcpy|MEMORY_COPY_DEVICE_TO_HOST|180000|rocm_memory_copy",
            "hipMemcpy|MEMORY_COPY_DEVICE_TO_DEVICE|190000|rocm_memory_copy",
            "hipMemcpyAsync|MEMORY_COPY_DEVICE_TO_HOST|200000|rocm_hip_stream",
            "hipMemcpy2DAsync|MEMORY_COPY_DEVICE_TO_DEVICE|210000|rocm_hip_stream",
            "hipMemset2DAsync|MEMORY_FILL|220000|rocm_hip_stream",
            // The copies to and from a symbol make these calls inside HIP, but for the first in HIP 7.
            "hipMemcpyAsync|MEMORY_COPY_HOST_TO_DEVICE|230000|rocm_hip_stream",
            "hipMemcpyAsync|MEMORY_COPY_DEVICE_TO_HOST|240000|rocm_hip_stream",
            "hipMemcpyPeerAsync|MEMORY_COPY_DEVICE_TO_DEVICE|250000|rocm_hip_stream",
        ]
    );
    let mut logged = rig.gpu.log();
    logged.retain(|work| matches!(work.kind, WorkKind::Kernel | WorkKind::Copy));
    assert_eq!(traced_times.lines(), times(&logged));
}
also_on_hip_7!(copies_and_fills_have_their_size_direction_and_times);

/// HIP's own records give some of these the begin or the end of a barrier.
#[test]
fn copies_after_kernels_begin_and_end_with_their_transfers() {
    let rig = need!(Rig::new());
    assert_nothing_amiss(&need!(rig.scenario(&["copies-after-kernels"])).succeeds());
    let copies = "select ts, ts + dur as end from work where name like '%copy%' order by ts";
    let [_, copies] = need!(query(rig.scratch.trace(), [WORK, copies]));
    let mut transfers =
        rig.gpu.log().into_iter().filter(|it| it.bytes > 0 && it.kind != WorkKind::Blit);
    let sizes = [1 << 18, 2 << 20, 40 << 20, 1 << 20, 1 << 20, 1 << 20, 1 << 20];
    let logged = sizes.map(|size| {
        let first = transfers.next().unwrap();
        let (mut bytes, mut end) = (first.bytes, first.end_ns);
        while bytes < size {
            let next = transfers.next().unwrap();
            (bytes, end) = (bytes + next.bytes, next.end_ns);
        }
        format!("{}|{end}", first.begin_ns)
    });
    assert_eq!(copies.lines(), logged);
}
also_on_hip_7!(copies_after_kernels_begin_and_end_with_their_transfers);

#[test]
fn markers_of_events_and_waits_are_not_shown_as_work() {
    let rig = need!(Rig::new());
    assert_nothing_amiss(&need!(rig.scenario(&["events"])).succeeds());
    let [_, times, kernels] = need!(query(
        rig.scratch.trace(),
        [WORK, TIMES, "select dur, call, track from work order by ts"],
    ));
    assert!(rig.gpu.log().iter().any(|work| work.kind == WorkKind::Barrier));
    rig.assert_kernels_as_logged(&times, 2);
    assert_eq!(
        kernels.lines(),
        [
            "3000000|hipLaunchKernel|HIP Activity Stream 1",
            "1002|hipLaunchKernel|HIP Activity Stream 2"
        ]
    );
}
also_on_hip_7!(markers_of_events_and_waits_are_not_shown_as_work);

/// The device index in each kernel's track name, by the kernel's duration.
const DEVICES: &str = "select dur, substr(track, 1, instr(track, ']')) from work order by dur";

#[test]
fn gpus_are_counted_from_zero_and_not_by_the_drivers_node_number() {
    let rig = need!(Rig::with(|gpu| gpu.gpus(3).first_node(2)));
    need!(rig.scenario(&["devices"])).succeeds();
    let [_, devices] = need!(query(rig.scratch.trace(), [WORK, DEVICES]));
    let expected = [0, 1, 2].map(|gpu| format!("100{gpu}|GPU Kernel Dispatch [{gpu}]"));
    assert_eq!(devices.lines(), expected);
}
also_on_hip_7!(gpus_are_counted_from_zero_and_not_by_the_drivers_node_number);

#[test]
fn hip_visible_devices_leaves_each_gpu_its_index_and_its_name() {
    let rig = need!(Rig::with(|gpu| gpu.gpus(3).first_node(2)));
    need!(rig.scenario(&["names"])).env("HIP_VISIBLE_DEVICES", "2,0").succeeds();
    let [_, tracks] = need!(query(
        rig.scratch.trace(),
        [WORK, "select dur, track, extract_arg(args, 'debug.device') from work order by ts"]
    ));
    assert_eq!(rig.gpu.kernels().iter().map(|kernel| kernel.gpu).collect::<Vec<_>>(), [2, 0]);
    assert_eq!(
        tracks.lines(),
        [
            "1001|HIP Activity Stream 1 (left card, halo exchange)|2",
            "1002|GPU Kernel Dispatch [0] Queue 0 (right card)|0",
        ]
    );
}
also_on_hip_7!(hip_visible_devices_leaves_each_gpu_its_index_and_its_name);

#[test]
fn a_pause_drops_the_ranges_calls_and_work_that_begin_in_it_but_not_marks() {
    let rig = need!(Rig::new());
    assert_nothing_amiss(&need!(rig.scenario(&["pauses"])).succeeds());
    let [_, markers, kernels, calls] = need!(query(
        rig.scratch.trace(),
        [
            WORK,
            "select name from slice where category = 'rocm_marker_api' order by ts",
            "select work.dur, range.name from work
             join slice call on call.id = call_id join slice range on range.id = call.parent_id
             union all select dur, 'no cause' from work where call is null order by 1",
            "select name from slice where name glob 'hip*' order by ts",
        ],
    ));
    assert_eq!(rig.gpu.kernels().len(), 6);
    assert_eq!(
        markers.lines(),
        [
            "roctxGetThreadId",
            "mark before",
            "before",
            "mark this thread paused",
            "mark other thread",
            "other thread",
            "mark process paused",
            "mark other thread, process paused",
            "mark after",
            "after",
        ]
    );
    assert_eq!(kernels.lines(), ["1003|other thread", "1006|after", "20000000|before"]);
    let launch = "hipLaunchKernel";
    assert_eq!(calls.lines(), [launch, launch, launch, "hipDeviceSynchronize"]);
}
also_on_hip_7!(a_pause_drops_the_ranges_calls_and_work_that_begin_in_it_but_not_marks);

const STREAMS: &str =
    "select call, extract_arg(args, 'debug.stream_id') from work order by call_ts";

#[test]
fn each_thread_has_its_own_per_thread_stream() {
    let rig = need!(Rig::new());
    assert_nothing_amiss(&need!(rig.scenario(&["per-thread"])).succeeds());
    let [_, streams] = need!(query(rig.scratch.trace(), [WORK, STREAMS]));
    let calls = ["hipLaunchKernel_spt", "hipLaunchKernel", "hipMemset_spt"];
    let own = [1, 2].map(|stream| calls.map(|call| format!("{call}|{stream}")));
    assert_eq!(streams.lines()[0], "hipLaunchKernel|0");
    assert_eq!(streams.lines()[1..], own.concat());
}
also_on_hip_7!(each_thread_has_its_own_per_thread_stream);

#[test]
fn copies_and_fills_in_three_dimensions_have_their_stream_and_size() {
    let rig = need!(Rig::new());
    assert_nothing_amiss(&need!(rig.scenario(&["boxes"])).succeeds());
    let sizes = "select extract_arg(args, 'debug.bytes') from work";
    let [_, streams, sizes] = need!(query(rig.scratch.trace(), [WORK, STREAMS, sizes]));
    assert_eq!(streams.lines(), ["hipMemset3DAsync|1", "hipMemcpy3DAsync|1"]);
    assert_eq!(sizes.lines(), ["2048"; 2]);
}
also_on_hip_7!(copies_and_fills_in_three_dimensions_have_their_stream_and_size);

#[test]
fn the_launches_and_fills_that_came_with_hip_7_have_their_stream_and_shape() {
    on_hip_7(|| {
        let rig = need!(Rig::new());
        assert_nothing_amiss(&need!(rig.scenario(&["configured"])).succeeds());
        let shapes = "select extract_arg(args, 'debug.grid_size'),
                             extract_arg(args, 'debug.group_segment_size') from work where dur = 1001";
        let [_, streams, shapes] = need!(query(rig.scratch.trace(), [WORK, STREAMS, shapes]));
        let calls = ["hipLaunchKernelExC|1", "hipDrvLaunchKernelEx|1", "hipMemsetD2D8Async|1"];
        assert_eq!(streams.lines(), calls);
        assert_eq!(shapes.lines(), ["(64,24,2)|512"; 2]);
    });
}

#[test]
fn allocations_have_their_address_and_their_gpu() {
    let rig = need!(Rig::with(|gpu| gpu.gpus(2)));
    let run = need!(rig.scenario(&["allocations"])).succeeds();
    let [calls] = need!(query(
        rig.scratch.trace(),
        ["select name, extract_arg(arg_set_id, 'debug.size'), extract_arg(arg_set_id, 'debug.address'),
                 extract_arg(arg_set_id, 'debug.device')
          from slice where name glob 'hip*Malloc' and dur > 0 order by ts"],
    ));
    assert_eq!(calls.lines(), run.stdout.lines().collect::<Vec<_>>());
}
also_on_hip_7!(allocations_have_their_address_and_their_gpu);
