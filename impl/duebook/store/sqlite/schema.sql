-- Format 2. Instants and lengths are integer milliseconds. impl/duebook/core/records.py explains the columns.

-- `settings` holds the limits that differ from their defaults, as JSON.
CREATE TABLE store (
    mark INTEGER NOT NULL,
    last_schedule INTEGER NOT NULL,
    last_fire INTEGER NOT NULL,
    last_event INTEGER NOT NULL,
    settings TEXT NOT NULL,
    zone_data TEXT NOT NULL,
    steady_mark INTEGER NOT NULL DEFAULT 0,
    age INTEGER NOT NULL DEFAULT 0,
    peaks TEXT,
    retried INTEGER
) STRICT;
INSERT INTO store (mark, last_schedule, last_fire, last_event, settings, zone_data) VALUES (0, 0, 0, 0, '{}', '');

CREATE TABLE schedules (
    id INTEGER PRIMARY KEY,
    terms TEXT NOT NULL,
    anchor INTEGER NOT NULL,
    end_at INTEGER,
    created INTEGER NOT NULL,
    key TEXT,
    owner TEXT,
    creator TEXT,
    session TEXT,
    cursor INTEGER NOT NULL,
    state TEXT NOT NULL DEFAULT 'active',
    made INTEGER NOT NULL DEFAULT 0,
    streak INTEGER NOT NULL DEFAULT 0,
    outcome TEXT,
    next INTEGER,
    wake INTEGER,
    open INTEGER NOT NULL DEFAULT 0,
    asides INTEGER NOT NULL DEFAULT 0,
    open_from INTEGER NOT NULL DEFAULT 0,
    last_event INTEGER,
    digest TEXT,
    satisfied INTEGER NOT NULL DEFAULT 0,
    rewound INTEGER NOT NULL DEFAULT -1,
    payload TEXT NOT NULL,
    trace TEXT,
    line TEXT NOT NULL DEFAULT 'default/1000',
    state_before TEXT,
    succeeded INTEGER,
    alert_at INTEGER,
    keep INTEGER,
    began INTEGER NOT NULL DEFAULT -1,
    former TEXT,
    bad_reports INTEGER NOT NULL DEFAULT 0,
    resume_at INTEGER,
    lock TEXT,
    lock_due INTEGER
) STRICT;
CREATE INDEX schedules_by_wake ON schedules (wake) WHERE wake IS NOT NULL;
-- Each index on the wake spells it in its own way, so that a query can say which it means. 2^53 - 1 is "never".
CREATE INDEX schedules_by_line ON schedules (line, nullif(wake, 9007199254740991))
    WHERE nullif(wake, 9007199254740991) IS NOT NULL;
CREATE INDEX schedules_attended ON schedules (nullif(wake, -2))
    WHERE nullif(wake, -2) IS NOT NULL AND coalesce(session, creator) IS NOT NULL;
CREATE INDEX schedules_by_lock ON schedules (lock, lock_due) WHERE lock_due IS NOT NULL;
CREATE INDEX schedules_by_keep ON schedules (keep) WHERE keep IS NOT NULL;
CREATE UNIQUE INDEX schedules_by_key ON schedules (coalesce(owner, ''), key) WHERE key IS NOT NULL;
CREATE INDEX schedules_by_owner ON schedules (owner) WHERE owner IS NOT NULL;
CREATE INDEX schedules_by_session ON schedules (session, wake) WHERE session IS NOT NULL;
CREATE INDEX schedules_by_creator ON schedules (creator, wake) WHERE creator IS NOT NULL;
CREATE INDEX schedules_in_trouble ON schedules (state, streak, last_event) WHERE streak > 0 OR state = 'paused';

CREATE TABLE fires (
    id INTEGER PRIMARY KEY,
    schedule_id INTEGER NOT NULL,
    action TEXT NOT NULL,
    kind TEXT NOT NULL,
    occurrence INTEGER,
    count INTEGER NOT NULL,
    due INTEGER NOT NULL,
    ready INTEGER NOT NULL,
    checking INTEGER NOT NULL,
    cause INTEGER,
    state TEXT NOT NULL,
    lane TEXT,
    attempt INTEGER NOT NULL,
    holder TEXT,
    way TEXT,
    started INTEGER,
    failures INTEGER NOT NULL DEFAULT 0,
    losses INTEGER NOT NULL DEFAULT 0,
    ended INTEGER,
    exit_code INTEGER,
    error TEXT,
    result TEXT,
    report TEXT,
    payload TEXT NOT NULL,
    first INTEGER,
    last INTEGER,
    keep INTEGER,
    metered INTEGER NOT NULL DEFAULT 0,
    postponements INTEGER NOT NULL DEFAULT 0,
    news INTEGER NOT NULL DEFAULT 0,
    killed INTEGER NOT NULL DEFAULT 0,
    outstanding INTEGER NOT NULL DEFAULT 0,
    unlogged INTEGER NOT NULL DEFAULT 0,
    handled TEXT,
    lock TEXT,
    freed INTEGER,
    task_key INTEGER,
    queue_key INTEGER
) STRICT;
CREATE INDEX fires_by_lane ON fires (lane, ready) WHERE lane IS NOT NULL;
CREATE INDEX fires_by_schedule ON fires (schedule_id);
-- The occurrence comes first so that new entries land side by side.
CREATE UNIQUE INDEX fires_by_occurrence ON fires (occurrence, schedule_id);
CREATE UNIQUE INDEX fires_at_front ON fires (lock) WHERE lock IS NOT NULL AND lane <> 'held' AND lane <> 'in line';
CREATE INDEX fires_in_line ON fires (lock, (CASE WHEN ready < due THEN ready ELSE due END), schedule_id)
    WHERE lock IS NOT NULL AND lane || '' = 'in line';
CREATE INDEX fires_by_lateness ON fires ((schedule_id + 0), (CASE WHEN freed > due THEN freed ELSE due END))
    WHERE state = 'waiting' AND kind = 'occurrence';
CREATE INDEX fires_killed ON fires (killed) WHERE killed = 1 AND state = 'running';
CREATE INDEX fires_outstanding ON fires (id) WHERE outstanding = 1;
CREATE INDEX fires_unusual ON fires (state) WHERE state <> 'completed' AND lane IS NULL;
-- All that a search filters by, narrow enough to be read whole. The keys are checksums of the names.
-- Running fires are few and are found by their lanes, so most fires enter it once, as they end.
CREATE INDEX fires_for_search ON fires
    (id >> 8, coalesce(ended, 9007199254740991) >> 8, task_key, queue_key, substr(state, 1, 2)) WHERE state <> 'running';
CREATE INDEX fires_by_keep ON fires (keep) WHERE unlogged = 1 AND keep IS NOT NULL;
CREATE INDEX fires_lingering ON fires ((schedule_id + 0)) WHERE unlogged = 1 AND keep IS NULL;

-- The long payloads of each schedule and its fires, whose own rows hold only the name.
CREATE TABLE payloads (
    schedule_id INTEGER NOT NULL,
    name TEXT NOT NULL,
    body TEXT NOT NULL,
    PRIMARY KEY (schedule_id, name)
) STRICT;

-- The events from `first` to `id`, as JSON. impl/duebook/store/log.py explains it.
CREATE TABLE log (
    id INTEGER PRIMARY KEY,
    first INTEGER NOT NULL,
    at INTEGER NOT NULL,
    events TEXT NOT NULL
) STRICT;
CREATE INDEX log_corrected ON log (id) WHERE substr(events, 1, 13) = '[["corrected"';

CREATE TABLE holders (
    id TEXT PRIMARY KEY,
    kind TEXT NOT NULL,
    session TEXT,
    machine TEXT NOT NULL,
    port INTEGER NOT NULL,
    granted INTEGER NOT NULL,
    until INTEGER NOT NULL,
    sweep_since INTEGER,
    sweep_seen INTEGER,
    suspect INTEGER,
    about TEXT NOT NULL,
    patterns TEXT
) STRICT, WITHOUT ROWID;

CREATE TABLE sessions (
    id TEXT PRIMARY KEY,
    resume TEXT,
    machine TEXT NOT NULL,
    child INTEGER NOT NULL,
    stopped INTEGER NOT NULL,
    hosts INTEGER NOT NULL,
    resuming INTEGER NOT NULL DEFAULT 0,
    keep INTEGER NOT NULL DEFAULT 0,
    wakes TEXT
) STRICT;
CREATE INDEX sessions_by_keep ON sessions (keep, id);

CREATE TABLE queues (
    id TEXT PRIMARY KEY,
    held INTEGER NOT NULL,
    concurrency INTEGER,
    rate INTEGER,
    per_ms INTEGER
) STRICT;

-- When each recent attempt in a queue with a rate began, by the steady clock.
CREATE TABLE starts (
    fire_id INTEGER NOT NULL,
    attempt INTEGER NOT NULL,
    at INTEGER NOT NULL,
    queue TEXT NOT NULL,
    PRIMARY KEY (fire_id, attempt)
) STRICT;
CREATE INDEX starts_by_queue ON starts (queue, at);

-- `position` counts bytes from the start of the attempt's output; a gap is where some were dropped.
CREATE TABLE output (
    fire_id INTEGER NOT NULL,
    attempt INTEGER NOT NULL,
    position INTEGER NOT NULL,
    schedule_id INTEGER NOT NULL,
    data BLOB NOT NULL,
    PRIMARY KEY (fire_id, attempt, position)
) STRICT;
CREATE INDEX output_by_schedule ON output (schedule_id, fire_id);

-- Small texts that no rule reads, such as which boot a machine is in.
CREATE TABLE facts (
    name TEXT PRIMARY KEY,
    value TEXT NOT NULL
) STRICT;

-- Where notifications go, and the events that they have yet to tell of. impl/duebook/notify explains both.
CREATE TABLE targets (
    id INTEGER PRIMARY KEY,
    url TEXT NOT NULL,
    progress TEXT NOT NULL
) STRICT;

CREATE TABLE outbox (
    id INTEGER PRIMARY KEY,
    at INTEGER NOT NULL,
    kind TEXT NOT NULL,
    schedule_id INTEGER,
    fire_id INTEGER,
    reason TEXT
) STRICT;
