-- The base schema: format version 4. Users read the views at the end.
-- Times in the tables are milliseconds since 1970.

CREATE TABLE recording (
    program TEXT NOT NULL,  -- the program that gave it this format version
    epoch_ms INTEGER        -- what the ids of the counts_N tables count from
);
CREATE TABLE stored_runs (
    run_id INTEGER PRIMARY KEY,
    host TEXT NOT NULL,
    source TEXT NOT NULL,
    start_ms INTEGER NOT NULL,
    first_ms INTEGER,  -- the earliest and latest end of an interval
    last_ms INTEGER,
    interval_ns INTEGER NOT NULL,
    finished INTEGER NOT NULL,
    machine TEXT NOT NULL,     -- JSON
    absent TEXT NOT NULL,      -- JSON
    job_groups TEXT NOT NULL,  -- JSON: keys of stored_groups
    node_groups TEXT NOT NULL
);
CREATE TABLE stored_groups (
    group_key INTEGER PRIMARY KEY,
    pmu TEXT NOT NULL,
    group_id INTEGER NOT NULL,
    definition TEXT NOT NULL  -- JSON
);
CREATE TABLE stored_series (
    group_key INTEGER NOT NULL,
    position INTEGER NOT NULL,
    event TEXT NOT NULL,
    kind TEXT NOT NULL,
    scale NUMERIC NOT NULL,
    unit TEXT NOT NULL,
    PRIMARY KEY (group_key, position)
) WITHOUT ROWID;
CREATE TABLE stored_places (
    place_id INTEGER PRIMARY KEY,
    place TEXT NOT NULL,
    definition TEXT NOT NULL UNIQUE  -- JSON
);
-- A part of a job has a row here too, so that it has blocks as a job does.
CREATE TABLE stored_jobs (
    job_id INTEGER PRIMARY KEY,
    run_id INTEGER NOT NULL,
    name TEXT NOT NULL,
    cgroup TEXT,
    cpu_ns INTEGER,
    part_of INTEGER,       -- a part's job
    start_ms INTEGER,      -- NULL: before the collector
    end_ms INTEGER,        -- NULL: not during the run
    batch TEXT,            -- JSON: what its scheduler says
    sample_event TEXT,     -- NULL: it has no call paths
    timed_events INTEGER,  -- its paths' events; NULL unless the event measures time
    mpi_obstacles TEXT     -- JSON: notes; NULL: it was not watched for MPI
);
CREATE INDEX stored_jobs_by_run ON stored_jobs (run_id);
CREATE TABLE stored_tasks (
    task_id INTEGER PRIMARY KEY,
    job_id INTEGER NOT NULL,
    pid INTEGER NOT NULL,
    tid INTEGER NOT NULL,
    comm TEXT NOT NULL,
    process_start INTEGER NOT NULL,
    process_comm TEXT,  -- NULL: as comm
    bucket INTEGER NOT NULL,
    estimated INTEGER NOT NULL,
    exited INTEGER NOT NULL,
    cpu_ns INTEGER,
    counts TEXT NOT NULL  -- JSON: for each group [group_key, span, missed, value...]
);
CREATE TABLE stored_notes (run_id INTEGER NOT NULL, code TEXT NOT NULL, text TEXT NOT NULL);
CREATE TABLE stored_gaps (
    run_id INTEGER NOT NULL,
    start_ms INTEGER NOT NULL,
    end_ms INTEGER NOT NULL,
    reason TEXT NOT NULL
);
CREATE TABLE stored_markers (run_id INTEGER NOT NULL, time_ms INTEGER NOT NULL, label TEXT NOT NULL);

-- The rows of one job, or of the node, within one period of ten minutes.
CREATE TABLE blocks (
    block_id INTEGER PRIMARY KEY,
    run_id INTEGER NOT NULL,
    period INTEGER NOT NULL,
    job_id INTEGER,          -- NULL: the node
    part INTEGER NOT NULL,   -- a very wide row is stored in parts
    width INTEGER NOT NULL,  -- its rows are in the table counts_WIDTH
    first_ms INTEGER,        -- these three are NULL until the block is closed
    last_ms INTEGER,
    totals TEXT              -- JSON: its rows, added up
);
CREATE INDEX blocks_by_period ON blocks (run_id, period);
CREATE TABLE block_groups (
    block_id INTEGER NOT NULL,
    position INTEGER NOT NULL,  -- the first of the group's cells
    group_key INTEGER NOT NULL,
    place_id INTEGER,
    PRIMARY KEY (block_id, position)
) WITHOUT ROWID;
-- A cell listed here stands for base + step * cell.
CREATE TABLE block_bases (
    block_id INTEGER NOT NULL,
    position INTEGER NOT NULL,
    base INTEGER NOT NULL,
    step INTEGER NOT NULL,
    PRIMARY KEY (block_id, position)
) WITHOUT ROWID;

-- Call paths, as totals of a run. The file grows with distinct paths, and not with time.

-- Texts are looked up by a hash, because an index on the text would store each one twice.
CREATE TABLE stored_texts (text_id INTEGER PRIMARY KEY, hash INTEGER NOT NULL, text TEXT NOT NULL);
CREATE INDEX stored_texts_by_hash ON stored_texts (hash);
CREATE TABLE stored_frames (
    frame_id INTEGER PRIMARY KEY,
    name_id INTEGER NOT NULL,
    line INTEGER NOT NULL,
    kind INTEGER NOT NULL,  -- see stored_labels
    file_id INTEGER NOT NULL,
    module_id INTEGER NOT NULL,
    UNIQUE (name_id, line, kind, file_id, module_id)
);
CREATE TABLE stored_paths (
    path_id INTEGER PRIMARY KEY,
    parent_id INTEGER NOT NULL,  -- less than path_id; for a root, minus its job's id
    frame_id INTEGER NOT NULL
);
-- Most paths have the id after their parent's, so the index leaves them out.
CREATE INDEX stored_paths_by_parent ON stored_paths (parent_id, frame_id) WHERE parent_id != path_id - 1;
CREATE TABLE stored_threads (
    thread_id INTEGER PRIMARY KEY,
    job_id INTEGER NOT NULL,
    pid INTEGER NOT NULL,
    tid INTEGER NOT NULL,
    comm TEXT NOT NULL,
    rank INTEGER
);
CREATE INDEX stored_threads_by_job ON stored_threads (job_id, tid);
CREATE TABLE stored_weights (
    thread_id INTEGER NOT NULL,
    path_id INTEGER NOT NULL,
    samples INTEGER NOT NULL,
    events INTEGER NOT NULL,
    blocked_ns INTEGER NOT NULL,
    run_queue_ns INTEGER NOT NULL,
    counts TEXT NOT NULL,  -- JSON, as a task's
    PRIMARY KEY (thread_id, path_id)
) WITHOUT ROWID;

-- MPI calls. Totals are those of a run, so only a trace grows with time.

CREATE TABLE stored_ranks (
    rank_id INTEGER PRIMARY KEY,
    job_id INTEGER NOT NULL,
    rank INTEGER NOT NULL,
    pid INTEGER NOT NULL,
    world INTEGER,
    library TEXT NOT NULL,
    since_ms INTEGER,
    fate INTEGER NOT NULL,  -- see mpi_ranks
    polls_sampled INTEGER NOT NULL,
    application_ns INTEGER NOT NULL,
    mpi_ns INTEGER NOT NULL,
    probe_ns INTEGER NOT NULL,
    lost_entries INTEGER NOT NULL,
    untraced_calls INTEGER NOT NULL,
    application_instructions INTEGER,
    counts TEXT NOT NULL,  -- JSON, as a task's
    UNIQUE (job_id, rank, pid)
);
CREATE TABLE stored_operations (
    rank_id INTEGER NOT NULL,
    name TEXT NOT NULL,
    operation_id INTEGER NOT NULL,  -- within its rank
    kind INTEGER NOT NULL,          -- see stored_rank_operations
    calls INTEGER NOT NULL,
    ns INTEGER NOT NULL,
    instructions INTEGER,
    PRIMARY KEY (rank_id, name)
) WITHOUT ROWID;
-- An operation's messages, once by size and once by peer.
--   class 0: their bytes take `number` bits    class 2: with the world rank `number`
--   class 1: of unknown size                   class 3: with the rank `number` in `communicator`
--                                              class 4: with an unknown peer
CREATE TABLE stored_traffic (
    rank_id INTEGER NOT NULL,
    operation_id INTEGER NOT NULL,
    class INTEGER NOT NULL,
    communicator INTEGER NOT NULL,
    number INTEGER NOT NULL,
    messages INTEGER NOT NULL,
    bytes INTEGER NOT NULL,
    PRIMARY KEY (rank_id, operation_id, class, communicator, number)
) WITHOUT ROWID;
-- Each process's membership of a communicator.
CREATE TABLE stored_seats (
    rank_id INTEGER NOT NULL,
    communicator INTEGER NOT NULL,
    sorted INTEGER NOT NULL,
    number INTEGER NOT NULL,  -- its rank in it, or if sorted its sort key
    parent INTEGER,           -- what breaks a tie of keys; NULL: the world
    PRIMARY KEY (rank_id, communicator)
) WITHOUT ROWID;
CREATE TABLE stored_traces (
    trace_id INTEGER PRIMARY KEY,
    job_id INTEGER NOT NULL,
    first_ms INTEGER NOT NULL,  -- the earliest and latest start of a call
    last_ms INTEGER NOT NULL,
    calls BLOB NOT NULL         -- see trace.rs
);
CREATE INDEX stored_traces_by_job ON stored_traces (job_id);

-- `ensure_table` in schema.rs replaces this view whenever it adds a counts_N table.
CREATE VIEW stored_counts AS
    SELECT NULL AS run_id, NULL AS job_id, NULL AS place_id, NULL AS time, NULL AS group_key,
           NULL AS event, NULL AS kind, NULL AS unit, NULL AS value, NULL AS coverage
    WHERE 0;

CREATE VIEW runs AS
    SELECT run_id, host, source, start_ms / 1000.0 AS start_time,
           coalesce(last_ms, start_ms) / 1000.0 AS end_time, interval_ns / 1e9 AS interval_seconds,
           finished, json_extract(machine, '$.cpu') AS cpu, json_extract(machine, '$.model') AS model,
           json_extract(machine, '$.cpus') AS cpus, json_extract(machine, '$.kernel') AS kernel
    FROM stored_runs;
CREATE VIEW jobs AS
    SELECT job_id, host, name, cgroup, cpu_ns / 1e9 AS cpu_seconds, run_id,
           json_extract(batch, '$.scheduler') AS scheduler,
           CAST(json_extract(batch, '$.id') AS TEXT) AS id,
           json_extract(batch, '$.title') AS title, json_extract(batch, '$.user') AS user,
           json_extract(batch, '$.uid') AS uid, json_extract(batch, '$.account') AS account,
           json_extract(batch, '$.cpus') AS requested_cpus,
           json_extract(batch, '$.memory_bytes') AS requested_memory_bytes,
           j.start_ms / 1000.0 AS job_start_time, end_ms / 1000.0 AS job_end_time
    FROM stored_jobs j JOIN stored_runs USING (run_id)
    WHERE part_of IS NULL;
CREATE VIEW parts AS
    SELECT p.job_id AS part_id, j.job_id, host, j.name AS job, p.name AS part, p.cgroup,
           p.cpu_ns / 1e9 AS cpu_seconds, p.start_ms / 1000.0 AS start_time,
           p.end_ms / 1000.0 AS end_time
    FROM stored_jobs p JOIN jobs j ON j.job_id = p.part_of;
CREATE VIEW part_counters AS
    SELECT part_id, p.job_id, host, job, part, time, pmu, group_id, event, value, coverage, kind, unit
    FROM stored_counts c CROSS JOIN parts p ON p.part_id = c.job_id
    CROSS JOIN stored_groups USING (group_key)
    WHERE kind != 'reference';
CREATE VIEW tasks AS
    SELECT task_id, job_id, host, name AS job, pid, tid, comm, t.cpu_ns / 1e9 AS cpu_seconds,
           exited, estimated, bucket
    FROM stored_tasks t JOIN jobs USING (job_id);
CREATE VIEW job_counters AS
    SELECT c.job_id, host, name AS job, time, pmu, group_id, event, value, coverage, kind, unit
    FROM stored_counts c CROSS JOIN jobs j ON j.job_id = c.job_id
    CROSS JOIN stored_groups USING (group_key)
    WHERE kind != 'reference';
CREATE VIEW node_counters AS
    SELECT host, place, time, pmu, group_id, event, value, coverage, kind, unit
    FROM stored_counts c CROSS JOIN stored_places USING (place_id)
    CROSS JOIN stored_runs USING (run_id) CROSS JOIN stored_groups USING (group_key)
    WHERE kind != 'reference';
CREATE VIEW task_counters AS
    SELECT task_id, t.job_id, host, name AS job, pmu, group_id, event,
           json_extract(r.value, '$[' || (3 + s.position) || ']') * scale AS value,
           coalesce(1.0 - 1.0 * json_extract(r.value, '$[2]') / json_extract(r.value, '$[1]'), 1.0) AS coverage
    FROM stored_tasks t JOIN jobs USING (job_id) CROSS JOIN json_each(t.counts) r
    CROSS JOIN stored_groups g ON g.group_key = json_extract(r.value, '$[0]')
    CROSS JOIN stored_series s ON s.group_key = g.group_key
    WHERE kind != 'reference';
CREATE VIEW notes AS SELECT host, code, text, run_id FROM stored_notes JOIN stored_runs USING (run_id);
CREATE VIEW gaps AS
    SELECT host, g.start_ms / 1000.0 AS start_time, end_ms / 1000.0 AS end_time, reason, run_id
    FROM stored_gaps g JOIN stored_runs USING (run_id);
CREATE VIEW markers AS
    SELECT host, time_ms / 1000.0 AS time, label, run_id
    FROM stored_markers JOIN stored_runs USING (run_id);

CREATE VIEW stored_labels AS
    SELECT frame_id, n.text AS function, nullif(f.text, '') AS file, nullif(line, 0) AS line,
           nullif(m.text, '') AS module,
           CASE kind WHEN 0 THEN 'function' WHEN 1 THEN 'inlined' WHEN 2 THEN 'loop'
                     WHEN 3 THEN 'line' WHEN 4 THEN 'kernel' WHEN 5 THEN 'mark' END AS kind,
           CASE WHEN kind NOT IN (2, 3) THEN n.text
                WHEN kind = 2 AND line = 0 THEN 'loop in ' || n.text
                -- The file without its folder.
                ELSE CASE kind WHEN 2 THEN 'loop at ' ELSE '' END
                     || substr(f.text, length(rtrim(f.text, replace(f.text, '/', ''))) + 1) || ':' || line
           END AS label
    FROM stored_frames CROSS JOIN stored_texts n ON n.text_id = name_id
    CROSS JOIN stored_texts f ON f.text_id = file_id CROSS JOIN stored_texts m ON m.text_id = module_id;

CREATE VIEW call_paths AS
    SELECT j.job_id, host, name AS job, pid, tid, comm, rank, w.path_id,
           (WITH RECURSIVE up (id, text) AS (
                SELECT p.parent_id, l.label
                UNION ALL
                SELECT a.parent_id, b.label || ';' || up.text
                FROM up CROSS JOIN stored_paths a ON a.path_id = up.id AND a.parent_id < up.id
                CROSS JOIN stored_labels b ON b.frame_id = a.frame_id)
            SELECT text FROM up WHERE id < 0) AS path,
           function, file, line, module,
           (WITH RECURSIVE up (id, frame) AS (
                SELECT p.parent_id, p.frame_id
                UNION ALL
                SELECT a.parent_id, a.frame_id
                FROM up CROSS JOIN stored_paths a ON a.path_id = up.id AND a.parent_id < up.id)
            SELECT f.kind != 5 FROM up CROSS JOIN stored_frames f ON f.frame_id = up.frame WHERE id < 0) AS whole,
           sample_event AS event, samples, events,
           cpu_ns / 1e9 * events / max(timed_events, 1) AS cpu_seconds,
           blocked_ns / 1e9 AS blocked_seconds, run_queue_ns / 1e9 AS run_queue_seconds
    FROM stored_jobs j CROSS JOIN stored_runs USING (run_id) CROSS JOIN stored_threads USING (job_id)
    CROSS JOIN stored_weights w USING (thread_id) CROSS JOIN stored_paths p USING (path_id)
    CROSS JOIN stored_labels l USING (frame_id);
CREATE VIEW path_frames AS
    WITH RECURSIVE up (path_id, job_id, distance, parent_id, frame_id) AS (
        SELECT DISTINCT path_id, job_id, 0, parent_id, frame_id
        FROM stored_threads CROSS JOIN stored_weights USING (thread_id) CROSS JOIN stored_paths USING (path_id)
        UNION ALL
        SELECT up.path_id, job_id, distance + 1, a.parent_id, a.frame_id
        FROM up CROSS JOIN stored_paths a ON a.path_id = up.parent_id AND a.parent_id < up.parent_id)
    SELECT path_id, job_id, host, distance, kind, label, function, file, line, module
    FROM up CROSS JOIN stored_labels USING (frame_id) CROSS JOIN stored_jobs USING (job_id)
    CROSS JOIN stored_runs USING (run_id);
CREATE VIEW path_counters AS
    SELECT path_id, job_id, host, name AS job, pid, tid, function,
           json_extract(r.value, '$[1]') / 1e9 AS seconds, pmu, group_id, event,
           json_extract(r.value, '$[' || (3 + s.position) || ']') * scale AS value,
           coalesce(1.0 - 1.0 * json_extract(r.value, '$[2]') / json_extract(r.value, '$[1]'), 1.0) AS coverage
    FROM stored_jobs CROSS JOIN stored_runs USING (run_id) CROSS JOIN stored_threads USING (job_id)
    CROSS JOIN stored_weights w USING (thread_id) CROSS JOIN stored_paths USING (path_id)
    CROSS JOIN stored_labels USING (frame_id) CROSS JOIN json_each(w.counts) r
    CROSS JOIN stored_groups g ON g.group_key = json_extract(r.value, '$[0]')
    CROSS JOIN stored_series s ON s.group_key = g.group_key
    WHERE s.kind != 'reference';

CREATE VIEW stored_rank_operations AS
    SELECT rank_id, operation_id, job_id, host, j.name AS job, rank, pid, o.name AS operation,
           CASE kind WHEN 0 THEN 'send' WHEN 1 THEN 'receive' WHEN 2 THEN 'collective'
                     WHEN 3 THEN 'one_sided' WHEN 4 THEN 'wait' WHEN 5 THEN 'poll'
                     WHEN 6 THEN 'lifetime' WHEN 7 THEN 'other' END AS kind,
           calls, ns, instructions
    FROM stored_ranks CROSS JOIN jobs j USING (job_id) CROSS JOIN stored_operations o USING (rank_id);

CREATE VIEW mpi_ranks AS
    SELECT job_id, host, j.name AS job, rank, pid, world AS world_size, nullif(library, '') AS library,
           CASE fate WHEN 0 THEN 'running' WHEN 1 THEN 'crashed' WHEN 2 THEN 'finalized' END AS fate,
           since_ms / 1000.0 AS since_time,
           coalesce(sum(messages), 0) AS messages_sent, coalesce(sum(bytes), 0) AS bytes_sent,
           application_instructions, application_ns / 1e9 AS application_seconds,
           mpi_ns / 1e9 AS mpi_seconds, probe_ns / 1e9 AS probe_seconds,
           polls_sampled, lost_entries, untraced_calls
    FROM stored_ranks r CROSS JOIN jobs j USING (job_id)
    LEFT JOIN stored_operations o ON o.rank_id = r.rank_id AND kind = 0
    LEFT JOIN stored_traffic t ON t.rank_id = r.rank_id AND t.operation_id = o.operation_id AND class < 2
    GROUP BY r.rank_id;
CREATE VIEW mpi_operations AS
    SELECT job_id, host, job, rank, pid, operation, kind, calls,
           coalesce(sum(messages), 0) AS messages, coalesce(sum(bytes), 0) AS bytes,
           coalesce(sum(messages * class), 0) AS unknown_sizes, ns / 1e9 AS seconds, instructions
    FROM stored_rank_operations o
    LEFT JOIN stored_traffic t ON t.rank_id = o.rank_id AND t.operation_id = o.operation_id AND class < 2
    GROUP BY o.rank_id, o.operation_id;
CREATE VIEW mpi_sizes AS
    SELECT job_id, host, job, rank, pid, operation, kind,
           CASE WHEN class = 0 THEN 1 << (min(number, 63) - 1) END AS min_bytes,
           CASE WHEN class = 0 THEN ~(-1 << min(number, 63)) END AS max_bytes,
           messages, CASE WHEN class = 0 THEN bytes END AS bytes
    FROM stored_rank_operations CROSS JOIN stored_traffic USING (rank_id, operation_id)
    WHERE class < 2;
