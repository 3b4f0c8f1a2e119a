-- The tables of rocpd schema 3.0.0. The writer fills in the suffix, and the keys `id` and `guid`.
-- AMD's tool compares them with its own, down to the quotes of defaults and the order of references.

CREATE TABLE rocpd_metadata$suffix (
    id INTEGER NOT NULL PRIMARY KEY AUTOINCREMENT,
    tag TEXT NOT NULL,
    value TEXT NOT NULL
);

CREATE TABLE rocpd_string$suffix (
    $keys,
    string TEXT NOT NULL UNIQUE
);

CREATE TABLE rocpd_info_node$suffix (
    $keys,
    hash BIGINT NOT NULL UNIQUE,
    machine_id TEXT NOT NULL UNIQUE,
    system_name TEXT,
    hostname TEXT,
    "release" TEXT,
    version TEXT,
    hardware_name TEXT,
    domain_name TEXT
);

CREATE TABLE rocpd_info_process$suffix (
    $keys,
    nid INTEGER NOT NULL REFERENCES rocpd_info_node$suffix (id) ON UPDATE CASCADE,
    ppid INTEGER,
    pid INTEGER NOT NULL,
    init BIGINT,
    fini BIGINT,
    start BIGINT,
    "end" BIGINT,
    command TEXT,
    environment JSONB NOT NULL DEFAULT "{}",
    extdata JSONB NOT NULL DEFAULT "{}"
);

CREATE TABLE rocpd_info_thread$suffix (
    $keys,
    nid INTEGER NOT NULL REFERENCES rocpd_info_node$suffix (id) ON UPDATE CASCADE,
    ppid INTEGER,
    pid INTEGER NOT NULL REFERENCES rocpd_info_process$suffix (id) ON UPDATE CASCADE,
    tid INTEGER NOT NULL,
    name TEXT,
    start BIGINT,
    "end" BIGINT,
    extdata JSONB NOT NULL DEFAULT "{}"
);

CREATE TABLE rocpd_info_agent$suffix (
    $keys,
    nid INTEGER NOT NULL REFERENCES rocpd_info_node$suffix (id) ON UPDATE CASCADE,
    pid INTEGER NOT NULL REFERENCES rocpd_info_process$suffix (id) ON UPDATE CASCADE,
    type TEXT CHECK (type IN ('CPU', 'GPU')),
    absolute_index INTEGER,
    logical_index INTEGER,
    type_index INTEGER,
    uuid INTEGER,
    name TEXT,
    model_name TEXT,
    vendor_name TEXT,
    product_name TEXT,
    user_name TEXT,
    extdata JSONB NOT NULL DEFAULT "{}"
);

CREATE TABLE rocpd_info_queue$suffix (
    $keys,
    nid INTEGER NOT NULL REFERENCES rocpd_info_node$suffix (id) ON UPDATE CASCADE,
    pid INTEGER NOT NULL REFERENCES rocpd_info_process$suffix (id) ON UPDATE CASCADE,
    name TEXT,
    extdata JSONB NOT NULL DEFAULT "{}"
);

CREATE TABLE rocpd_info_stream$suffix (
    $keys,
    nid INTEGER NOT NULL REFERENCES rocpd_info_node$suffix (id) ON UPDATE CASCADE,
    pid INTEGER NOT NULL REFERENCES rocpd_info_process$suffix (id) ON UPDATE CASCADE,
    name TEXT,
    extdata JSONB NOT NULL DEFAULT "{}"
);

CREATE TABLE rocpd_info_pmc$suffix (
    $keys,
    nid INTEGER NOT NULL REFERENCES rocpd_info_node$suffix (id) ON UPDATE CASCADE,
    pid INTEGER NOT NULL REFERENCES rocpd_info_process$suffix (id) ON UPDATE CASCADE,
    agent_id INTEGER REFERENCES rocpd_info_agent$suffix (id) ON UPDATE CASCADE,
    target_arch TEXT CHECK (target_arch IN ('CPU', 'GPU')),
    event_code INT,
    instance_id INTEGER,
    name TEXT NOT NULL,
    symbol TEXT NOT NULL,
    description TEXT,
    long_description TEXT DEFAULT "",
    component TEXT,
    units TEXT DEFAULT "",
    value_type TEXT CHECK (value_type IN ('ABS', 'ACCUM', 'RELATIVE')),
    block TEXT,
    expression TEXT,
    is_constant INTEGER,
    is_derived INTEGER,
    extdata JSONB NOT NULL DEFAULT "{}"
);

CREATE TABLE rocpd_info_code_object$suffix (
    $keys,
    nid INTEGER NOT NULL REFERENCES rocpd_info_node$suffix (id) ON UPDATE CASCADE,
    pid INTEGER NOT NULL REFERENCES rocpd_info_process$suffix (id) ON UPDATE CASCADE,
    agent_id INTEGER REFERENCES rocpd_info_agent$suffix (id) ON UPDATE CASCADE,
    uri TEXT,
    load_base BIGINT,
    load_size BIGINT,
    load_delta BIGINT,
    storage_type TEXT CHECK (storage_type IN ('FILE', 'MEMORY')),
    extdata JSONB NOT NULL DEFAULT "{}"
);

CREATE TABLE rocpd_info_kernel_symbol$suffix (
    $keys,
    nid INTEGER NOT NULL REFERENCES rocpd_info_node$suffix (id) ON UPDATE CASCADE,
    pid INTEGER NOT NULL REFERENCES rocpd_info_process$suffix (id) ON UPDATE CASCADE,
    code_object_id INTEGER NOT NULL REFERENCES rocpd_info_code_object$suffix (id) ON UPDATE CASCADE,
    kernel_name TEXT,
    display_name TEXT,
    kernel_object INTEGER,
    kernarg_segment_size INTEGER,
    kernarg_segment_alignment INTEGER,
    group_segment_size INTEGER,
    private_segment_size INTEGER,
    sgpr_count INTEGER,
    arch_vgpr_count INTEGER,
    accum_vgpr_count INTEGER,
    extdata JSONB NOT NULL DEFAULT "{}"
);

CREATE TABLE rocpd_track$suffix (
    $keys,
    nid INTEGER NOT NULL REFERENCES rocpd_info_node$suffix (id) ON UPDATE CASCADE,
    pid INTEGER REFERENCES rocpd_info_process$suffix (id) ON UPDATE CASCADE,
    tid INTEGER REFERENCES rocpd_info_thread$suffix (id) ON UPDATE CASCADE,
    name_id INTEGER REFERENCES rocpd_string$suffix (id) ON UPDATE CASCADE,
    extdata JSONB NOT NULL DEFAULT "{}"
);

CREATE TABLE rocpd_event$suffix (
    $keys,
    category_id INTEGER REFERENCES rocpd_string$suffix (id) ON UPDATE CASCADE,
    stack_id INTEGER,
    parent_stack_id INTEGER,
    correlation_id INTEGER,
    call_stack JSONB NOT NULL DEFAULT "{}",
    line_info JSONB NOT NULL DEFAULT "{}",
    extdata JSONB NOT NULL DEFAULT "{}"
);

CREATE TABLE rocpd_arg$suffix (
    $keys,
    event_id INTEGER NOT NULL REFERENCES rocpd_event$suffix (id) ON UPDATE CASCADE,
    position INTEGER NOT NULL,
    type TEXT NOT NULL,
    name TEXT NOT NULL,
    value TEXT,
    extdata JSONB NOT NULL DEFAULT "{}"
);

CREATE TABLE rocpd_pmc_event$suffix (
    $keys,
    event_id INTEGER,
    pmc_id INTEGER NOT NULL REFERENCES rocpd_info_pmc$suffix (id) ON UPDATE CASCADE,
    value REAL DEFAULT 0.0,
    extdata JSONB DEFAULT "{}",
    FOREIGN KEY (event_id) REFERENCES rocpd_event$suffix (id) ON UPDATE CASCADE
);

CREATE TABLE rocpd_region$suffix (
    $keys,
    nid INTEGER NOT NULL REFERENCES rocpd_info_node$suffix (id) ON UPDATE CASCADE,
    pid INTEGER NOT NULL REFERENCES rocpd_info_process$suffix (id) ON UPDATE CASCADE,
    tid INTEGER NOT NULL REFERENCES rocpd_info_thread$suffix (id) ON UPDATE CASCADE,
    start BIGINT NOT NULL,
    "end" BIGINT NOT NULL,
    name_id INTEGER NOT NULL REFERENCES rocpd_string$suffix (id) ON UPDATE CASCADE,
    event_id INTEGER REFERENCES rocpd_event$suffix (id) ON UPDATE CASCADE,
    extdata JSONB NOT NULL DEFAULT "{}"
);

CREATE TABLE rocpd_sample$suffix (
    $keys,
    track_id INTEGER NOT NULL REFERENCES rocpd_track$suffix (id) ON UPDATE CASCADE,
    timestamp BIGINT NOT NULL,
    event_id INTEGER REFERENCES rocpd_event$suffix (id) ON UPDATE CASCADE,
    extdata JSONB NOT NULL DEFAULT "{}"
);

CREATE TABLE rocpd_kernel_dispatch$suffix (
    $keys,
    nid INTEGER NOT NULL REFERENCES rocpd_info_node$suffix (id) ON UPDATE CASCADE,
    pid INTEGER NOT NULL REFERENCES rocpd_info_process$suffix (id) ON UPDATE CASCADE,
    tid INTEGER REFERENCES rocpd_info_thread$suffix (id) ON UPDATE CASCADE,
    agent_id INTEGER NOT NULL REFERENCES rocpd_info_agent$suffix (id) ON UPDATE CASCADE,
    kernel_id INTEGER NOT NULL REFERENCES rocpd_info_kernel_symbol$suffix (id) ON UPDATE CASCADE,
    dispatch_id INTEGER NOT NULL,
    queue_id INTEGER NOT NULL REFERENCES rocpd_info_queue$suffix (id) ON UPDATE CASCADE,
    stream_id INTEGER NOT NULL REFERENCES rocpd_info_stream$suffix (id) ON UPDATE CASCADE,
    start BIGINT NOT NULL,
    "end" BIGINT NOT NULL,
    private_segment_size INTEGER,
    group_segment_size INTEGER,
    workgroup_size_x INTEGER NOT NULL,
    workgroup_size_y INTEGER NOT NULL,
    workgroup_size_z INTEGER NOT NULL,
    grid_size_x INTEGER NOT NULL,
    grid_size_y INTEGER NOT NULL,
    grid_size_z INTEGER NOT NULL,
    region_name_id INTEGER REFERENCES rocpd_string$suffix (id) ON UPDATE CASCADE,
    event_id INTEGER REFERENCES rocpd_event$suffix (id) ON UPDATE CASCADE,
    extdata JSONB NOT NULL DEFAULT "{}"
);

CREATE TABLE rocpd_memory_copy$suffix (
    $keys,
    nid INTEGER NOT NULL REFERENCES rocpd_info_node$suffix (id) ON UPDATE CASCADE,
    pid INTEGER NOT NULL REFERENCES rocpd_info_process$suffix (id) ON UPDATE CASCADE,
    tid INTEGER REFERENCES rocpd_info_thread$suffix (id) ON UPDATE CASCADE,
    start BIGINT NOT NULL,
    "end" BIGINT NOT NULL,
    name_id INTEGER NOT NULL REFERENCES rocpd_string$suffix (id) ON UPDATE CASCADE,
    dst_agent_id INTEGER REFERENCES rocpd_info_agent$suffix (id) ON UPDATE CASCADE,
    dst_address INTEGER,
    src_agent_id INTEGER REFERENCES rocpd_info_agent$suffix (id) ON UPDATE CASCADE,
    src_address INTEGER,
    size INTEGER NOT NULL,
    queue_id INTEGER,
    stream_id INTEGER REFERENCES rocpd_info_stream$suffix (id) ON UPDATE CASCADE,
    region_name_id INTEGER,
    event_id INTEGER,
    extdata JSONB NOT NULL DEFAULT "{}",
    FOREIGN KEY (queue_id) REFERENCES rocpd_info_queue$suffix (id) ON UPDATE CASCADE,
    FOREIGN KEY (region_name_id) REFERENCES rocpd_string$suffix (id) ON UPDATE CASCADE,
    FOREIGN KEY (event_id) REFERENCES rocpd_event$suffix (id) ON UPDATE CASCADE
);

CREATE TABLE rocpd_memory_allocate$suffix (
    $keys,
    nid INTEGER NOT NULL REFERENCES rocpd_info_node$suffix (id) ON UPDATE CASCADE,
    pid INTEGER NOT NULL REFERENCES rocpd_info_process$suffix (id) ON UPDATE CASCADE,
    tid INTEGER REFERENCES rocpd_info_thread$suffix (id) ON UPDATE CASCADE,
    agent_id INTEGER REFERENCES rocpd_info_agent$suffix (id) ON UPDATE CASCADE,
    type TEXT CHECK (type IN ('ALLOC', 'FREE', 'REALLOC', 'RECLAIM')),
    level TEXT CHECK (level IN ('REAL', 'VIRTUAL', 'SCRATCH')),
    start BIGINT NOT NULL,
    "end" BIGINT NOT NULL,
    address INTEGER,
    size INTEGER NOT NULL,
    queue_id INTEGER,
    stream_id INTEGER REFERENCES rocpd_info_stream$suffix (id) ON UPDATE CASCADE,
    event_id INTEGER,
    extdata JSONB NOT NULL DEFAULT "{}",
    FOREIGN KEY (queue_id) REFERENCES rocpd_info_queue$suffix (id) ON UPDATE CASCADE,
    FOREIGN KEY (event_id) REFERENCES rocpd_event$suffix (id) ON UPDATE CASCADE
);
