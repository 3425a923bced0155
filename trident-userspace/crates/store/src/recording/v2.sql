-- Jobs that come and go, who they are, and their parts. A part is a row of stored_jobs too, so that
-- it has blocks as a job does.

ALTER TABLE stored_jobs ADD part_of INTEGER;   -- a part's job
ALTER TABLE stored_jobs ADD start_ms INTEGER;  -- NULL: before the collector
ALTER TABLE stored_jobs ADD end_ms INTEGER;    -- NULL: not during the run
ALTER TABLE stored_jobs ADD batch TEXT;        -- JSON: what its scheduler says

DROP VIEW jobs;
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
