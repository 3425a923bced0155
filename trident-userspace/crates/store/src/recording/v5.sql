-- Version 5 marks the MPI ranks that were measured by entry probes alone. From this version on, a
-- trace may hold calls of unknown length.

ALTER TABLE stored_ranks ADD probed INTEGER NOT NULL DEFAULT 0;

DROP VIEW mpi_ranks;
CREATE VIEW mpi_ranks AS
    SELECT job_id, host, j.name AS job, rank, pid, world AS world_size, nullif(library, '') AS library,
           CASE fate WHEN 0 THEN 'running' WHEN 1 THEN 'crashed' WHEN 2 THEN 'finalized' END AS fate,
           since_ms / 1000.0 AS since_time, coalesce(sum(messages), 0) AS messages_sent,
           CASE WHEN sum(bytes) = 0 AND sum(messages * class) > 0 THEN NULL
                ELSE coalesce(sum(bytes), 0) END AS bytes_sent,
           application_instructions, application_ns / 1e9 AS application_seconds,
           mpi_ns / 1e9 AS mpi_seconds, probe_ns / 1e9 AS probe_seconds,
           polls_sampled, lost_entries, untraced_calls, polls_sampled OR probed AS estimated, probed
    FROM stored_ranks r CROSS JOIN jobs j USING (job_id)
    LEFT JOIN stored_operations o ON o.rank_id = r.rank_id AND kind = 0
    LEFT JOIN stored_traffic t ON t.rank_id = r.rank_id AND t.operation_id = o.operation_id AND class < 2
    GROUP BY r.rank_id;
