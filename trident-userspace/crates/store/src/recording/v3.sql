-- Call paths, as totals of a run. The file grows with distinct paths, and not with time.

ALTER TABLE stored_jobs ADD sample_event TEXT;     -- NULL: it has no call paths
ALTER TABLE stored_jobs ADD timed_events INTEGER;  -- its paths' events; NULL unless they go by time

-- Found by a hash, as an index of the texts would hold each a second time.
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
-- Most paths come straight after their parents, and are found there.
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
