-- Call paths for the job alpha, which has 1.5 s of CPU time: 15 samples on two ranks.
UPDATE stored_jobs SET sample_event = 'cycles', timed_events = 15000 WHERE name = 'alpha';
INSERT INTO stored_texts VALUES
    (1, 0, ''), (2, 0, 'app'), (3, 0, '/src/app.c'), (4, 0, 'main'), (5, 0, 'solve'), (6, 0, 'dot'),
    (7, 0, '[truncated]'), (8, 0, 'sum<[u8; 4]>' || char(10) || '9'), (9, 0, 'schedule'), (10, 0, '[kernel]');
INSERT INTO stored_frames (frame_id, kind, name_id, file_id, line, module_id) VALUES
    (1, 0, 4, 3, 30, 2), (2, 0, 5, 3, 10, 2), (3, 2, 5, 3, 12, 2), (4, 1, 6, 3, 3, 2), (5, 3, 6, 3, 5, 2),
    (6, 5, 7, 1, 0, 1), (7, 0, 8, 1, 0, 2), (8, 4, 9, 1, 0, 10), (9, 3, 4, 3, 33, 2), (10, 3, 6, 3, 6, 2);
INSERT INTO stored_paths VALUES
    (1, (SELECT -job_id FROM stored_jobs WHERE name = 'alpha'), 1),
    (2, 1, 9), (3, 2, 2), (4, 3, 3), (5, 4, 4), (6, 5, 5), (7, 5, 10), (8, 1, 8),
    (9, (SELECT -job_id FROM stored_jobs WHERE name = 'alpha'), 6), (10, 9, 7);
INSERT INTO stored_threads
    SELECT column1, job_id, 40 + column1, 40 + column1, 'solver', column1 - 1
    FROM (VALUES (1), (2)), stored_jobs WHERE name = 'alpha';
INSERT INTO stored_weights VALUES
    (1, 6, 8, 8000, 0, 0, (
        SELECT '[[' || group_key || ',900,300,' || group_concat(7) || ']]' FROM stored_series
        GROUP BY group_key HAVING sum(event = 'cycles'))),
    (2, 6, 3, 3000, 0, 40000000, '[]'),
    (2, 7, 1, 1000, 0, 0, '[]'),
    (2, 8, 0, 0, 250000000, 0, '[]'),
    (1, 10, 3, 3000, 0, 0, '[]');
