-- MPI calls. Totals are those of a run, so only a trace grows with time.

ALTER TABLE stored_jobs ADD mpi_obstacles TEXT;  -- JSON: notes; NULL: it was not watched for MPI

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
CREATE TABLE stored_seats (
    rank_id INTEGER NOT NULL,
    communicator INTEGER NOT NULL,
    sorted INTEGER NOT NULL,
    number INTEGER NOT NULL,  -- its rank there, or if sorted its key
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
