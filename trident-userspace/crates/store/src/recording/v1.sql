-- Users read the views at the end. Times in the tables are milliseconds since 1970.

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
CREATE TABLE stored_jobs (
    job_id INTEGER PRIMARY KEY,
    run_id INTEGER NOT NULL,
    name TEXT NOT NULL,
    cgroup TEXT,
    cpu_ns INTEGER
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

-- Made anew whenever a counts_N table is added.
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
    SELECT job_id, host, name, cgroup, cpu_ns / 1e9 AS cpu_seconds, run_id
    FROM stored_jobs JOIN stored_runs USING (run_id);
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
