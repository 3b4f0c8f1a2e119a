-- The views of rocpd schema 3. They read the tables through their plain names and match on `guid`
-- as well as `id`, so they still hold when a tool redefines those names as unions of several files.

CREATE VIEW processes AS
SELECT p.nid, n.machine_id, n.system_name, n.hostname,
    n."release" AS system_release, n.version AS system_version,
    p.guid, p.ppid, p.pid, p.init, p.start, p."end", p.fini, p.command
FROM rocpd_info_process p
JOIN rocpd_info_node n ON n.id = p.nid AND n.guid = p.guid;

CREATE VIEW threads AS
SELECT t.nid, n.machine_id, n.system_name, n.hostname,
    n."release" AS system_release, n.version AS system_version,
    t.guid, p.ppid, p.pid, t.tid, t.start, t."end", t.name
FROM rocpd_info_thread t
JOIN rocpd_info_process p ON p.id = t.pid AND p.guid = t.guid
JOIN rocpd_info_node n ON n.id = t.nid AND n.guid = t.guid;

CREATE VIEW regions AS
SELECT r.id, r.guid, c.string AS category, s.string AS name, r.nid, p.pid, t.tid,
    r.start, r."end", r."end" - r.start AS duration, r.event_id,
    e.stack_id, e.parent_stack_id, e.correlation_id AS corr_id,
    e.extdata, e.call_stack, e.line_info
FROM rocpd_region r
JOIN rocpd_event e ON e.id = r.event_id AND e.guid = r.guid
JOIN rocpd_string s ON s.id = r.name_id AND s.guid = r.guid
JOIN rocpd_info_process p ON p.id = r.pid AND p.guid = r.guid
JOIN rocpd_info_thread t ON t.id = r.tid AND t.guid = r.guid
LEFT JOIN rocpd_string c ON c.id = e.category_id AND c.guid = e.guid;

CREATE VIEW region_args AS
SELECT r.id, r.guid, r.nid, p.pid, a.type, a.name, a.value
FROM rocpd_region r
JOIN rocpd_arg a ON a.event_id = r.event_id AND a.guid = r.guid
JOIN rocpd_info_process p ON p.id = r.pid AND p.guid = r.guid;

CREATE VIEW events_args AS
SELECT e.id AS event_id, c.string AS category, e.stack_id, e.parent_stack_id, e.correlation_id,
    a.position AS arg_position, a.type AS arg_type, a.name AS arg_name, a.value AS arg_value,
    e.call_stack, e.line_info, a.extdata
FROM rocpd_arg a
JOIN rocpd_event e ON e.id = a.event_id AND e.guid = a.guid
LEFT JOIN rocpd_string c ON c.id = e.category_id AND c.guid = e.guid;

CREATE VIEW stream_args AS
SELECT a.id AS argument_id, a.event_id, a.position AS arg_position, a.type AS arg_type,
    a.value AS arg_value, s.id AS stream_id, s.nid, p.pid, s.name AS stream_name, s.extdata
FROM rocpd_arg a
JOIN rocpd_info_stream s ON s.id = json_extract(a.extdata, '$.stream_id') AND s.guid = a.guid
JOIN rocpd_info_process p ON p.id = s.pid AND p.guid = s.guid
WHERE a.name = 'stream';

CREATE VIEW samples AS
SELECT m.id, m.guid, c.string AS category, s.string AS name, k.nid, p.pid, t.tid,
    m.timestamp, m.event_id, e.stack_id, e.parent_stack_id, e.correlation_id AS corr_id,
    e.extdata, e.call_stack, e.line_info
FROM rocpd_sample m
JOIN rocpd_event e ON e.id = m.event_id AND e.guid = m.guid
JOIN rocpd_track k ON k.id = m.track_id AND k.guid = m.guid
JOIN rocpd_info_process p ON p.id = k.pid AND p.guid = k.guid
JOIN rocpd_info_thread t ON t.id = k.tid AND t.guid = k.guid
LEFT JOIN rocpd_string s ON s.id = k.name_id AND s.guid = k.guid
LEFT JOIN rocpd_string c ON c.id = e.category_id AND c.guid = e.guid;

CREATE VIEW sample_regions AS
SELECT id, guid, category, name, nid, pid, tid, timestamp AS start, timestamp AS "end",
    0 AS duration, event_id, stack_id, parent_stack_id, corr_id, extdata, call_stack, line_info
FROM samples;

CREATE VIEW regions_and_samples AS
SELECT * FROM regions UNION ALL SELECT * FROM sample_regions;

CREATE VIEW code_objects AS
SELECT o.id, o.guid, o.nid, p.pid, g.absolute_index AS agent_abs_index,
    o.uri, o.load_base, o.load_size, o.load_delta, o.storage_type AS storage_type_str,
    json_extract(o.extdata, '$.size') AS code_object_size,
    json_extract(o.extdata, '$.storage_type') AS storage_type,
    json_extract(o.extdata, '$.memory_base') AS memory_base,
    json_extract(o.extdata, '$.memory_size') AS memory_size
FROM rocpd_info_code_object o
JOIN rocpd_info_agent g ON g.id = o.agent_id AND g.guid = o.guid
JOIN rocpd_info_process p ON p.id = o.pid AND p.guid = o.guid;

CREATE VIEW kernel_symbols AS
SELECT y.id, y.guid, y.nid, p.pid, y.code_object_id, y.kernel_name, y.display_name,
    y.kernel_object, y.kernarg_segment_size, y.kernarg_segment_alignment,
    y.group_segment_size, y.private_segment_size,
    y.sgpr_count, y.arch_vgpr_count, y.accum_vgpr_count,
    json_extract(y.extdata, '$.size') AS kernel_symbol_size,
    json_extract(y.extdata, '$.kernel_id') AS kernel_id,
    json_extract(y.extdata, '$.kernel_code_entry_byte_offset') AS kernel_code_entry_byte_offset,
    json_extract(y.extdata, '$.formatted_kernel_name') AS formatted_kernel_name,
    json_extract(y.extdata, '$.demangled_kernel_name') AS demangled_kernel_name,
    json_extract(y.extdata, '$.truncated_kernel_name') AS truncated_kernel_name,
    json_extract(y.extdata, '$.kernel_address.handle') AS kernel_address
FROM rocpd_info_kernel_symbol y
JOIN rocpd_info_process p ON p.id = y.pid AND p.guid = y.guid;

CREATE VIEW kernels AS
SELECT k.id, k.guid, t.tid, c.string AS category, r.string AS region, y.display_name AS name,
    k.nid, p.pid, g.absolute_index AS agent_abs_index, g.logical_index AS agent_log_index,
    g.type_index AS agent_type_index, g.type AS agent_type,
    y.code_object_id, k.kernel_id, k.dispatch_id, k.stream_id, k.queue_id,
    q.name AS queue, s.name AS stream, k.start, k."end", k."end" - k.start AS duration,
    k.grid_size_x AS grid_x, k.grid_size_y AS grid_y, k.grid_size_z AS grid_z,
    k.workgroup_size_x AS workgroup_x, k.workgroup_size_y AS workgroup_y,
    k.workgroup_size_z AS workgroup_z,
    k.group_segment_size AS lds_size, k.private_segment_size AS scratch_size,
    y.group_segment_size AS static_lds_size, y.private_segment_size AS static_scratch_size,
    e.stack_id, e.parent_stack_id, e.correlation_id AS corr_id,
    y.arch_vgpr_count AS vgpr_count, y.accum_vgpr_count, y.sgpr_count
FROM rocpd_kernel_dispatch k
JOIN rocpd_event e ON e.id = k.event_id AND e.guid = k.guid
JOIN rocpd_info_agent g ON g.id = k.agent_id AND g.guid = k.guid
JOIN rocpd_info_kernel_symbol y ON y.id = k.kernel_id AND y.guid = k.guid
JOIN rocpd_info_process p ON p.id = k.pid AND p.guid = k.guid
JOIN rocpd_info_thread t ON t.id = k.tid AND t.guid = k.guid
JOIN rocpd_info_queue q ON q.id = k.queue_id AND q.guid = k.guid
JOIN rocpd_string r ON r.id = k.region_name_id AND r.guid = k.guid
LEFT JOIN rocpd_info_stream s ON s.id = k.stream_id AND s.guid = k.guid
LEFT JOIN rocpd_string c ON c.id = e.category_id AND c.guid = e.guid;

CREATE VIEW memory_copies AS
SELECT m.id, m.guid, c.string AS category, m.nid, p.pid, t.tid,
    m.start, m."end", m."end" - m.start AS duration, n.string AS name, r.string AS region_name,
    m.stream_id, m.queue_id, s.name AS stream_name, q.name AS queue_name, m.size,
    dst.name AS dst_device, dst.absolute_index AS dst_agent_abs_index,
    dst.logical_index AS dst_agent_log_index, dst.type_index AS dst_agent_type_index,
    dst.type AS dst_agent_type, m.dst_address,
    src.name AS src_device, src.absolute_index AS src_agent_abs_index,
    src.logical_index AS src_agent_log_index, src.type_index AS src_agent_type_index,
    src.type AS src_agent_type, m.src_address,
    e.stack_id, e.parent_stack_id, e.correlation_id AS corr_id
FROM rocpd_memory_copy m
JOIN rocpd_event e ON e.id = m.event_id AND e.guid = m.guid
JOIN rocpd_string n ON n.id = m.name_id AND n.guid = m.guid
JOIN rocpd_info_agent dst ON dst.id = m.dst_agent_id AND dst.guid = m.guid
JOIN rocpd_info_agent src ON src.id = m.src_agent_id AND src.guid = m.guid
JOIN rocpd_info_process p ON p.id = m.pid AND p.guid = m.guid
JOIN rocpd_info_thread t ON t.id = m.tid AND t.guid = m.guid
LEFT JOIN rocpd_string r ON r.id = m.region_name_id AND r.guid = m.guid
LEFT JOIN rocpd_info_queue q ON q.id = m.queue_id AND q.guid = m.guid
LEFT JOIN rocpd_info_stream s ON s.id = m.stream_id AND s.guid = m.guid
LEFT JOIN rocpd_string c ON c.id = e.category_id AND c.guid = e.guid;

CREATE VIEW memory_allocations AS
SELECT m.id, m.guid, c.string AS category, m.nid, p.pid, t.tid,
    m.start, m."end", m."end" - m.start AS duration, m.type, m.level,
    g.name AS agent_name, g.absolute_index AS agent_abs_index, g.logical_index AS agent_log_index,
    g.type_index AS agent_type_index, g.type AS agent_type, m.address, m.size,
    m.queue_id, q.name AS queue_name, m.stream_id, s.name AS stream_name,
    e.stack_id, e.parent_stack_id, e.correlation_id AS corr_id
FROM rocpd_memory_allocate m
JOIN rocpd_event e ON e.id = m.event_id AND e.guid = m.guid
JOIN rocpd_info_process p ON p.id = m.pid AND p.guid = m.guid
JOIN rocpd_info_thread t ON t.id = m.tid AND t.guid = m.guid
LEFT JOIN rocpd_info_agent g ON g.id = m.agent_id AND g.guid = m.guid
LEFT JOIN rocpd_info_queue q ON q.id = m.queue_id AND q.guid = m.guid
LEFT JOIN rocpd_info_stream s ON s.id = m.stream_id AND s.guid = m.guid
LEFT JOIN rocpd_string c ON c.id = e.category_id AND c.guid = e.guid;

CREATE VIEW scratch_memory AS
SELECT a.id, a.guid, a.nid, a.pid, a.type AS operation, a.agent_name, a.agent_abs_index,
    a.agent_log_index, a.agent_type_index, a.agent_type, a.queue_id, a.tid,
    json_extract(m.extdata, '$.flags') AS alloc_flags, a.start, a."end", a.size, a.address,
    a.corr_id AS correlation_id, a.stack_id, a.parent_stack_id, a.corr_id, a.category,
    e.extdata AS event_extdata, a.duration
FROM memory_allocations a
JOIN rocpd_memory_allocate m ON m.id = a.id AND m.guid = a.guid
JOIN rocpd_event e ON e.id = m.event_id AND e.guid = m.guid
WHERE a.level = 'SCRATCH'
ORDER BY a.start;

CREATE VIEW pmc_info AS
SELECT i.id, i.guid, i.nid, p.pid, g.absolute_index AS agent_abs_index,
    i.is_constant, i.is_derived, i.name, i.description, i.block, i.expression
FROM rocpd_info_pmc i
JOIN rocpd_info_agent g ON g.id = i.agent_id AND g.guid = i.guid
JOIN rocpd_info_process p ON p.id = i.pid AND p.guid = i.guid;

CREATE VIEW pmc_events AS
SELECT v.id, v.guid, v.pmc_id, v.event_id, k.category, k.name, k.nid, k.pid, k.dispatch_id,
    k.start, k."end", k.duration, i.name AS counter_name, v.value AS counter_value
FROM rocpd_pmc_event v
JOIN rocpd_info_pmc i ON i.id = v.pmc_id AND i.guid = v.guid
JOIN rocpd_kernel_dispatch d ON d.event_id = v.event_id AND d.guid = v.guid
JOIN kernels k ON k.id = d.id AND k.guid = d.guid;

CREATE VIEW counters_collection AS
SELECT MIN(v.id) AS id, v.guid, k.dispatch_id, k.kernel_id, v.event_id,
    k.corr_id AS correlation_id, k.stack_id, k.parent_stack_id, k.pid, k.tid, d.agent_id,
    k.agent_abs_index, k.agent_log_index, k.agent_type_index, k.agent_type, k.queue_id,
    d.grid_size_x, d.grid_size_y, d.grid_size_z, k.grid_x * k.grid_y * k.grid_z AS grid_size,
    k.name AS kernel_name, k.region AS kernel_region,
    d.workgroup_size_x, d.workgroup_size_y, d.workgroup_size_z,
    k.workgroup_x * k.workgroup_y * k.workgroup_z AS workgroup_size,
    k.lds_size AS lds_block_size, k.scratch_size, k.vgpr_count, k.accum_vgpr_count, k.sgpr_count,
    i.name AS counter_name, i.symbol AS counter_symbol, i.component, i.description, i.block,
    i.expression, i.value_type, i.id AS counter_id, SUM(v.value) AS value, k.start, k."end",
    i.is_constant, i.is_derived, k.duration, k.category, k.nid, e.extdata, k.code_object_id
FROM rocpd_pmc_event v
JOIN rocpd_info_pmc i ON i.id = v.pmc_id AND i.guid = v.guid
JOIN rocpd_event e ON e.id = v.event_id AND e.guid = v.guid
JOIN rocpd_kernel_dispatch d ON d.event_id = v.event_id AND d.guid = v.guid
JOIN kernels k ON k.id = d.id AND k.guid = d.guid
GROUP BY v.guid, d.id, i.name;

CREATE VIEW busy AS
WITH work AS (
    SELECT agent_id, guid, start, "end" FROM rocpd_kernel_dispatch
    UNION ALL SELECT dst_agent_id, guid, start, "end" FROM rocpd_memory_copy
), wall AS (SELECT MAX("end") - MIN(start) AS length FROM work)
SELECT w.agent_id, g.type, SUM(w."end" - w.start) AS GpuTime, wall.length AS WallTime,
    TOTAL(w."end" - w.start) / wall.length AS Busy
FROM wall, work w
JOIN rocpd_info_agent g ON g.id = w.agent_id AND g.guid = w.guid
GROUP BY w.guid, w.agent_id;
