-- Format 2. The tables that sqlite/schema.sql also has are explained there.
-- An index that the planner takes to be empty looks as cheap to walk as to search. Each one's condition therefore
-- keeps it from every query that does not name its first column.
-- Text sorts by code point, and numbers come first so that the server finds them at fixed offsets.

CREATE TABLE store (
    duebook_format integer PRIMARY KEY,
    settings text NOT NULL,
    zone_data text NOT NULL
);
INSERT INTO store VALUES (2, '{}', '');

-- The mark is the highest of these. A writer raises whichever one is free, so it never waits for another.
-- Likewise `retried` is that of the row with the most `retries`.
CREATE TABLE marks (
    slot integer PRIMARY KEY,
    mark bigint NOT NULL,
    steady_mark bigint NOT NULL DEFAULT 0,
    age bigint NOT NULL DEFAULT 0,
    peaks text COLLATE "C",
    retried bigint,
    retries bigint NOT NULL DEFAULT 0
) WITH (vacuum_truncate = off);
INSERT INTO marks (slot, mark) SELECT generate_series(1, 16), 0;

-- When this run of the server was first used. A crash or a failover empties an unlogged table.
CREATE UNLOGGED TABLE server_runs (
    started timestamptz NOT NULL,
    first_used bigint NOT NULL,
    PRIMARY KEY (started, first_used)
);

-- Shows that these tables are where they were made: see origin.py. A crash, a failover or a restore spoils it.
CREATE UNLOGGED TABLE origin (
    stamp text PRIMARY KEY
);

CREATE SEQUENCE schedule_ids MINVALUE 0;
CREATE SEQUENCE fire_ids MINVALUE 0;
CREATE SEQUENCE event_ids MINVALUE 0;
SELECT setval('schedule_ids', 0), setval('fire_ids', 0), setval('event_ids', 0);

-- Every schedule and fire is updated. Room for the new version beside the old spares the splitting of index pages,
-- and the log then holds only what changed.
CREATE TABLE schedules (
    id bigint PRIMARY KEY WITH (fillfactor = 32),
    anchor bigint NOT NULL,
    created bigint NOT NULL,
    cursor bigint NOT NULL,
    made bigint NOT NULL DEFAULT 0,
    open_from bigint NOT NULL DEFAULT 0,
    rewound bigint NOT NULL DEFAULT -1,
    streak integer NOT NULL DEFAULT 0,
    open integer NOT NULL DEFAULT 0,
    asides integer NOT NULL DEFAULT 0,
    satisfied integer NOT NULL DEFAULT 0,
    last_event bigint,
    wake bigint,
    next bigint,
    end_at bigint,
    state text COLLATE "C" NOT NULL DEFAULT 'active',
    outcome text COLLATE "C",
    key text COLLATE "C",
    owner text COLLATE "C",
    creator text COLLATE "C",
    session text COLLATE "C",
    digest text COLLATE "C",
    terms text COLLATE "C" NOT NULL,
    payload text COLLATE "C" NOT NULL,
    trace text COLLATE "C",
    line text COLLATE "C" NOT NULL DEFAULT 'default/1000',
    state_before text COLLATE "C",
    succeeded bigint,
    alert_at bigint,
    keep bigint,
    began bigint NOT NULL DEFAULT -1,
    former text COLLATE "C",
    bad_reports integer NOT NULL DEFAULT 0,
    resume_at bigint,
    lock text COLLATE "C",
    lock_due bigint
) WITH (fillfactor = 46, autovacuum_vacuum_scale_factor = 0.02);
CREATE INDEX schedules_by_wake ON schedules (wake, id) WHERE wake IS NOT NULL;
CREATE INDEX schedules_by_line ON schedules (line, nullif(wake, 9007199254740991), id)
    WHERE nullif(wake, 9007199254740991) IS NOT NULL;
CREATE INDEX schedules_attended ON schedules (nullif(wake, -2), id)
    WHERE nullif(wake, -2) IS NOT NULL AND coalesce(session, creator) IS NOT NULL;
CREATE INDEX schedules_by_lock ON schedules (lock, lock_due, id) WHERE lock_due IS NOT NULL;
CREATE INDEX schedules_by_keep ON schedules (keep, id) WHERE keep IS NOT NULL;
CREATE UNIQUE INDEX schedules_by_key ON schedules (coalesce(owner, ''), key) WHERE key IS NOT NULL;
CREATE INDEX schedules_by_owner ON schedules (owner, id) WHERE owner IS NOT NULL;
CREATE INDEX schedules_by_session ON schedules (session, coalesce(wake, -1)) WHERE session IS NOT NULL;
CREATE INDEX schedules_by_creator ON schedules (creator, coalesce(wake, -1)) WHERE creator IS NOT NULL;
CREATE INDEX schedules_in_trouble ON schedules (state, streak, last_event) WHERE streak > 0 OR state = 'paused';

CREATE TABLE fires (
    id bigint PRIMARY KEY WITH (fillfactor = 45),
    schedule_id bigint NOT NULL,
    count bigint NOT NULL,
    due bigint NOT NULL,
    ready bigint NOT NULL,
    checking integer NOT NULL,
    attempt integer NOT NULL,
    failures integer NOT NULL DEFAULT 0,
    losses integer NOT NULL DEFAULT 0,
    occurrence bigint,
    started bigint,
    ended bigint,
    cause bigint,
    exit_code bigint,
    lane text COLLATE "C",
    kind text COLLATE "C" NOT NULL,
    state text COLLATE "C" NOT NULL,
    holder text COLLATE "C",
    way text COLLATE "C",
    action text COLLATE "C" NOT NULL,
    error text COLLATE "C",
    result text COLLATE "C",
    report text COLLATE "C",
    payload text COLLATE "C" NOT NULL,
    first bigint,
    last bigint,
    keep bigint,
    metered integer NOT NULL DEFAULT 0,
    postponements integer NOT NULL DEFAULT 0,
    news integer NOT NULL DEFAULT 0,
    killed integer NOT NULL DEFAULT 0,
    outstanding integer NOT NULL DEFAULT 0,
    unlogged integer NOT NULL DEFAULT 0,
    handled text COLLATE "C",
    lock text COLLATE "C",
    freed bigint,
    task_key smallint,
    queue_key smallint
) WITH (fillfactor = 46, autovacuum_vacuum_scale_factor = 0.02);
CREATE INDEX fires_by_lane ON fires (lane, ready, id) WHERE lane IS NOT NULL;
CREATE INDEX fires_by_schedule ON fires (schedule_id, id) WITH (fillfactor = 45) WHERE schedule_id IS NOT NULL;
CREATE UNIQUE INDEX fires_by_occurrence ON fires (occurrence, schedule_id) WITH (fillfactor = 45)
    WHERE occurrence IS NOT NULL;
CREATE UNIQUE INDEX fires_at_front ON fires (lock) WHERE lock IS NOT NULL AND lane <> 'held' AND lane <> 'in line';
CREATE INDEX fires_in_line ON fires (lock, (CASE WHEN ready < due THEN ready ELSE due END), schedule_id, id)
    WHERE lock IS NOT NULL AND lane || '' = 'in line';
CREATE INDEX fires_by_lateness ON fires ((schedule_id + 0), (CASE WHEN freed > due THEN freed ELSE due END), id)
    WHERE state = 'waiting' AND kind = 'occurrence';
CREATE INDEX fires_killed ON fires (killed, id) WHERE killed = 1 AND state = 'running';
CREATE INDEX fires_outstanding ON fires (id) WHERE outstanding = 1;
CREATE INDEX fires_unusual ON fires (state, id) WHERE state <> 'completed' AND lane IS NULL;
-- With the id and the time rounded, the fires of a busy store share entries, which the server then keeps once.
CREATE INDEX fires_for_search ON fires
    ((id >> 8), (coalesce(ended, 9007199254740991) >> 8), task_key, queue_key, substr(state, 1, 2))
    WHERE id >> 8 IS NOT NULL AND state <> 'running';
CREATE INDEX fires_by_keep ON fires (keep, id) WHERE unlogged = 1 AND keep IS NOT NULL;
CREATE INDEX fires_lingering ON fires ((schedule_id + 0), id) WHERE unlogged = 1 AND keep IS NULL;

CREATE TABLE payloads (
    schedule_id bigint NOT NULL,
    name text COLLATE "C" NOT NULL,
    body text COLLATE "C" NOT NULL,
    PRIMARY KEY (schedule_id, name)
);

CREATE TABLE log (
    id bigint PRIMARY KEY,
    first bigint NOT NULL,
    at bigint NOT NULL,
    -- How a writer that lost its reply finds out whether its add was made: see lone_add.py.
    receipt bigint,
    events text COLLATE "C" NOT NULL
) WITH (toast_tuple_target = 8160, autovacuum_vacuum_scale_factor = 0.05);
CREATE INDEX log_corrected ON log (id) WHERE substr(events, 1, 13) = '[["corrected"';

CREATE TABLE holders (
    granted bigint NOT NULL,
    until bigint NOT NULL,
    sweep_since bigint,
    sweep_seen bigint,
    suspect bigint,
    port integer NOT NULL,
    id text COLLATE "C" PRIMARY KEY,
    kind text COLLATE "C" NOT NULL,
    session text COLLATE "C",
    machine text COLLATE "C" NOT NULL,
    about text COLLATE "C" NOT NULL,
    patterns text COLLATE "C"
) WITH (fillfactor = 50, vacuum_truncate = off);

CREATE TABLE sessions (
    child integer NOT NULL,
    stopped integer NOT NULL,
    hosts integer NOT NULL,
    id text COLLATE "C" PRIMARY KEY,
    resume text COLLATE "C",
    machine text COLLATE "C" NOT NULL,
    resuming integer NOT NULL DEFAULT 0,
    keep bigint NOT NULL DEFAULT 0,
    wakes text COLLATE "C"
);
CREATE INDEX sessions_by_keep ON sessions (keep, id);

CREATE TABLE queues (
    id text COLLATE "C" PRIMARY KEY,
    held integer NOT NULL,
    concurrency bigint,
    rate bigint,
    per_ms bigint
);

-- When each recent attempt in a queue with a rate began, by the steady clock.
CREATE TABLE starts (
    fire_id bigint NOT NULL,
    attempt integer NOT NULL,
    at bigint NOT NULL,
    queue text COLLATE "C" NOT NULL,
    PRIMARY KEY (fire_id, attempt)
);
CREATE INDEX starts_by_queue ON starts (queue, at);

CREATE TABLE output (
    fire_id bigint NOT NULL,
    position bigint NOT NULL,
    schedule_id bigint NOT NULL,
    attempt integer NOT NULL,
    data bytea NOT NULL,
    PRIMARY KEY (fire_id, attempt, position)
);
CREATE INDEX output_by_schedule ON output (schedule_id, fire_id) WHERE schedule_id IS NOT NULL;

CREATE TABLE facts (
    name text COLLATE "C" PRIMARY KEY,
    value text COLLATE "C" NOT NULL
);

CREATE TABLE targets (
    id bigint PRIMARY KEY,
    url text COLLATE "C" NOT NULL,
    progress text COLLATE "C" NOT NULL
);

CREATE TABLE outbox (
    id bigint PRIMARY KEY,
    at bigint NOT NULL,
    schedule_id bigint,
    fire_id bigint,
    kind text COLLATE "C" NOT NULL,
    reason text COLLATE "C"
);
