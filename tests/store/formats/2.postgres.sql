-- pg_dump of the store in 2.sqlite.
CREATE SCHEMA SCHEMA_NAME;
CREATE SEQUENCE SCHEMA_NAME.event_ids
    START WITH 0
    INCREMENT BY 1
    MINVALUE 0
    NO MAXVALUE
    CACHE 1;
CREATE TABLE SCHEMA_NAME.facts (
    name text NOT NULL COLLATE pg_catalog."C",
    value text NOT NULL COLLATE pg_catalog."C"
);
CREATE SEQUENCE SCHEMA_NAME.fire_ids
    START WITH 0
    INCREMENT BY 1
    MINVALUE 0
    NO MAXVALUE
    CACHE 1;
CREATE TABLE SCHEMA_NAME.fires (
    id bigint NOT NULL,
    schedule_id bigint NOT NULL,
    count bigint NOT NULL,
    due bigint NOT NULL,
    ready bigint NOT NULL,
    checking integer NOT NULL,
    attempt integer NOT NULL,
    failures integer DEFAULT 0 NOT NULL,
    losses integer DEFAULT 0 NOT NULL,
    occurrence bigint,
    started bigint,
    ended bigint,
    cause bigint,
    exit_code bigint,
    lane text COLLATE pg_catalog."C",
    kind text NOT NULL COLLATE pg_catalog."C",
    state text NOT NULL COLLATE pg_catalog."C",
    holder text COLLATE pg_catalog."C",
    way text COLLATE pg_catalog."C",
    action text NOT NULL COLLATE pg_catalog."C",
    error text COLLATE pg_catalog."C",
    result text COLLATE pg_catalog."C",
    report text COLLATE pg_catalog."C",
    payload text NOT NULL COLLATE pg_catalog."C",
    first bigint,
    last bigint,
    keep bigint,
    metered integer DEFAULT 0 NOT NULL,
    postponements integer DEFAULT 0 NOT NULL,
    news integer DEFAULT 0 NOT NULL,
    killed integer DEFAULT 0 NOT NULL,
    outstanding integer DEFAULT 0 NOT NULL,
    unlogged integer DEFAULT 0 NOT NULL,
    handled text COLLATE pg_catalog."C",
    lock text COLLATE pg_catalog."C",
    freed bigint,
    task_key smallint,
    queue_key smallint
)
WITH (fillfactor='46', autovacuum_vacuum_scale_factor='0.02');
CREATE TABLE SCHEMA_NAME.holders (
    granted bigint NOT NULL,
    until bigint NOT NULL,
    sweep_since bigint,
    sweep_seen bigint,
    suspect bigint,
    port integer NOT NULL,
    id text NOT NULL COLLATE pg_catalog."C",
    kind text NOT NULL COLLATE pg_catalog."C",
    session text COLLATE pg_catalog."C",
    machine text NOT NULL COLLATE pg_catalog."C",
    about text NOT NULL COLLATE pg_catalog."C",
    patterns text COLLATE pg_catalog."C"
)
WITH (fillfactor='50', vacuum_truncate=off);
CREATE TABLE SCHEMA_NAME.log (
    id bigint NOT NULL,
    first bigint NOT NULL,
    at bigint NOT NULL,
    receipt bigint,
    events text NOT NULL COLLATE pg_catalog."C"
)
WITH (toast_tuple_target='8160', autovacuum_vacuum_scale_factor='0.05');
CREATE TABLE SCHEMA_NAME.marks (
    slot integer NOT NULL,
    mark bigint NOT NULL,
    steady_mark bigint DEFAULT 0 NOT NULL,
    age bigint DEFAULT 0 NOT NULL,
    peaks text COLLATE pg_catalog."C",
    retried bigint,
    retries bigint DEFAULT 0 NOT NULL
)
WITH (vacuum_truncate=off);
CREATE UNLOGGED TABLE SCHEMA_NAME.origin (
    stamp text NOT NULL
);
CREATE TABLE SCHEMA_NAME.outbox (
    id bigint NOT NULL,
    at bigint NOT NULL,
    schedule_id bigint,
    fire_id bigint,
    kind text NOT NULL COLLATE pg_catalog."C",
    reason text COLLATE pg_catalog."C"
);
CREATE TABLE SCHEMA_NAME.output (
    fire_id bigint NOT NULL,
    "position" bigint NOT NULL,
    schedule_id bigint NOT NULL,
    attempt integer NOT NULL,
    data bytea NOT NULL
);
CREATE TABLE SCHEMA_NAME.payloads (
    schedule_id bigint NOT NULL,
    name text NOT NULL COLLATE pg_catalog."C",
    body text NOT NULL COLLATE pg_catalog."C"
);
CREATE TABLE SCHEMA_NAME.queues (
    id text NOT NULL COLLATE pg_catalog."C",
    held integer NOT NULL,
    concurrency bigint,
    rate bigint,
    per_ms bigint
);
CREATE SEQUENCE SCHEMA_NAME.schedule_ids
    START WITH 0
    INCREMENT BY 1
    MINVALUE 0
    NO MAXVALUE
    CACHE 1;
CREATE TABLE SCHEMA_NAME.schedules (
    id bigint NOT NULL,
    anchor bigint NOT NULL,
    created bigint NOT NULL,
    cursor bigint NOT NULL,
    made bigint DEFAULT 0 NOT NULL,
    open_from bigint DEFAULT 0 NOT NULL,
    rewound bigint DEFAULT '-1'::integer NOT NULL,
    streak integer DEFAULT 0 NOT NULL,
    open integer DEFAULT 0 NOT NULL,
    asides integer DEFAULT 0 NOT NULL,
    satisfied integer DEFAULT 0 NOT NULL,
    last_event bigint,
    wake bigint,
    next bigint,
    end_at bigint,
    state text DEFAULT 'active'::text NOT NULL COLLATE pg_catalog."C",
    outcome text COLLATE pg_catalog."C",
    key text COLLATE pg_catalog."C",
    owner text COLLATE pg_catalog."C",
    creator text COLLATE pg_catalog."C",
    session text COLLATE pg_catalog."C",
    digest text COLLATE pg_catalog."C",
    terms text NOT NULL COLLATE pg_catalog."C",
    payload text NOT NULL COLLATE pg_catalog."C",
    trace text COLLATE pg_catalog."C",
    line text DEFAULT 'default/1000'::text NOT NULL COLLATE pg_catalog."C",
    state_before text COLLATE pg_catalog."C",
    succeeded bigint,
    alert_at bigint,
    keep bigint,
    began bigint DEFAULT '-1'::integer NOT NULL,
    former text COLLATE pg_catalog."C",
    bad_reports integer DEFAULT 0 NOT NULL,
    resume_at bigint,
    lock text COLLATE pg_catalog."C",
    lock_due bigint
)
WITH (fillfactor='46', autovacuum_vacuum_scale_factor='0.02');
CREATE UNLOGGED TABLE SCHEMA_NAME.server_runs (
    started timestamp with time zone NOT NULL,
    first_used bigint NOT NULL
);
CREATE TABLE SCHEMA_NAME.sessions (
    child integer NOT NULL,
    stopped integer NOT NULL,
    hosts integer NOT NULL,
    id text NOT NULL COLLATE pg_catalog."C",
    resume text COLLATE pg_catalog."C",
    machine text NOT NULL COLLATE pg_catalog."C",
    resuming integer DEFAULT 0 NOT NULL,
    keep bigint DEFAULT 0 NOT NULL,
    wakes text COLLATE pg_catalog."C"
);
CREATE TABLE SCHEMA_NAME.starts (
    fire_id bigint NOT NULL,
    attempt integer NOT NULL,
    at bigint NOT NULL,
    queue text NOT NULL COLLATE pg_catalog."C"
);
CREATE TABLE SCHEMA_NAME.store (
    duebook_format integer NOT NULL,
    settings text NOT NULL,
    zone_data text NOT NULL
);
CREATE TABLE SCHEMA_NAME.targets (
    id bigint NOT NULL,
    url text NOT NULL COLLATE pg_catalog."C",
    progress text NOT NULL COLLATE pg_catalog."C"
);
INSERT INTO SCHEMA_NAME.facts VALUES ('boot/laptop', '7');
INSERT INTO SCHEMA_NAME.fires VALUES (1, 2, 1, 1709251200000, 1709251200000, 0, 1, 0, 0, 1709251200000, 1709251200000, 1709251200000, NULL, NULL, NULL, 'occurrence', 'completed', '4aedf81489d2', 'task', '{"kind":"task","target":"format_greet","retries":3,"timeout_ms":3600000}', NULL, '"Hello, now"', NULL, '{"name":"now"}', 1709251200000, 1709251200000, 86400000, 0, 0, 0, 0, 0, 0, NULL, NULL, NULL, 6449, 29103);
INSERT INTO SCHEMA_NAME.fires VALUES (2, 6, 1, 1709254800000, 1709254800000, 0, 0, 0, 0, 1709254800000, NULL, NULL, NULL, NULL, 'inbox', 'occurrence', 'waiting', NULL, NULL, '{"kind":"prompt","target":"chat","retries":5,"backoff_ms":5000,"timeout_ms":86400000}', NULL, NULL, NULL, '{"text": "Stretch.", "mode": "self", "check": null}', 1709254800000, 1709254800000, NULL, 0, 0, 0, 0, 0, 0, NULL, NULL, NULL, NULL, 29103);
INSERT INTO SCHEMA_NAME.fires VALUES (3, 7, 1, 1709254800000, 1709254800000, 0, 1, 0, 0, 1709254800000, 1709254800000, 1709254800000, NULL, NULL, NULL, 'occurrence', 'completed', '4aedf81489d2', 'task', '{"kind":"task","target":"format_greet","retries":3,"timeout_ms":3600000}', NULL, '"Hello, brief"', NULL, '{"name":"brief"}', 1709254800000, 1709254800000, 86400000, 0, 0, 0, 0, 0, 0, NULL, NULL, NULL, 6449, 29103);
INSERT INTO SCHEMA_NAME.fires VALUES (4, 1, 1, 1709254807283, 1709254807283, 0, 1, 0, 0, 1709254800000, 1709254807283, 1709254807283, NULL, NULL, NULL, 'occurrence', 'completed', '4aedf81489d2', 'task', '{"kind":"task","target":"format_greet","retries":3,"timeout_ms":3600000}', NULL, '"Hello, \u00c9cole"', NULL, '{"name":"\u00c9cole"}', 1709254800000, 1709254800000, 86400000, 0, 0, 0, 0, 0, 0, NULL, NULL, NULL, 6449, 29103);
INSERT INTO SCHEMA_NAME.fires VALUES (5, 7, 1, 1709258400000, 1709258400000, 0, 1, 0, 0, 1709258400000, 1709258400000, 1709258400000, NULL, NULL, NULL, 'occurrence', 'completed', '4aedf81489d2', 'task', '{"kind":"task","target":"format_greet","retries":3,"timeout_ms":3600000}', NULL, '"Hello, brief"', NULL, '{"name":"brief"}', 1709258400000, 1709258400000, 86400000, 0, 0, 0, 0, 0, 0, NULL, NULL, NULL, 6449, 29103);
INSERT INTO SCHEMA_NAME.fires VALUES (6, 4, 1, 1709337600000, 1709337600000, 0, 1, 1, 0, 1709337600000, 1709337600000, 1709337600000, NULL, 3, NULL, 'occurrence', 'failed', '31757b14e5dd', 'job', '{"kind":"job","machine":"laptop","timeout_ms":86400000}', 'The command exited with code 3.', NULL, NULL, '{"argv": ["/bin/sh", "-c", "echo backed up; exit 3"], "cwd": "/srv/app", "env": {"A": "b"}, "stdin": null, "sandbox": false}', 1709337600000, 1709337600000, 2592000000, 0, 0, 0, 0, 0, 0, NULL, NULL, NULL, NULL, 29103);
INSERT INTO SCHEMA_NAME.fires VALUES (7, 1, 1, 1709341207283, 1709341207283, 0, 1, 0, 0, 1709341200000, 1709341207283, 1709341207283, NULL, NULL, NULL, 'occurrence', 'completed', '4aedf81489d2', 'task', '{"kind":"task","target":"format_greet","retries":3,"timeout_ms":3600000}', NULL, '"Hello, \u00c9cole"', NULL, '{"name":"\u00c9cole"}', 1709341200000, 1709341200000, 86400000, 0, 0, 0, 0, 0, 0, NULL, NULL, NULL, 6449, 29103);
INSERT INTO SCHEMA_NAME.fires VALUES (8, 4, 1, 1709424000000, 1709424000000, 0, 1, 1, 0, 1709424000000, 1709424000000, 1709424000000, NULL, 3, NULL, 'occurrence', 'failed', 'ae0c9cb3297b', 'job', '{"kind":"job","machine":"laptop","timeout_ms":86400000}', 'The command exited with code 3.', NULL, NULL, '{"argv": ["/bin/sh", "-c", "echo backed up; exit 3"], "cwd": "/srv/app", "env": {"A": "b"}, "stdin": null, "sandbox": false}', 1709424000000, 1709424000000, 2592000000, 0, 0, 0, 0, 0, 0, NULL, NULL, NULL, NULL, 29103);
INSERT INTO SCHEMA_NAME.fires VALUES (9, 11, 1, 1709424060000, 1709424060000, 0, 0, 0, 0, 1709424060000, NULL, NULL, NULL, NULL, 'in line', 'occurrence', 'waiting', NULL, NULL, '{"kind":"task","target":"format_sync","queue":"api","retries":3,"timeout_ms":3600000,"priority":2,"lock":"customer:7"}', NULL, NULL, NULL, '#762:467eef66dc8abba43abc107a6da1d8ba', 1709424060000, 1709424060000, NULL, 0, 0, 0, 0, 0, 0, NULL, 'customer:7', NULL, 13943, 22146);
INSERT INTO SCHEMA_NAME.fires VALUES (10, 10, 1, 1709424060000, 1709424060000, 0, 0, 0, 0, 1709424060000, NULL, NULL, NULL, NULL, 'in line', 'occurrence', 'waiting', NULL, NULL, '{"kind":"task","target":"format_sync","queue":"api","retries":3,"timeout_ms":3600000,"priority":1,"lock":"customer:7"}', NULL, NULL, NULL, '#762:467eef66dc8abba43abc107a6da1d8ba', 1709424060000, 1709424060000, NULL, 0, 0, 0, 0, 0, 0, NULL, 'customer:7', NULL, 13943, 22146);
INSERT INTO SCHEMA_NAME.fires VALUES (11, 9, 1, 1709424060000, 1709424060000, 0, 1, 1, 0, 1709424060000, 1709424060000, 1709424060000, NULL, NULL, NULL, 'occurrence', 'failed', 'w', 'task', '{"kind":"task","target":"format_sync","queue":"api","retries":3,"timeout_ms":3600000,"lock":"customer:7"}', 'No such customer.', NULL, NULL, '#762:467eef66dc8abba43abc107a6da1d8ba', 1709424060000, 1709424060000, 2592000000, 0, 0, 0, 0, 0, 0, 'retried', 'customer:7', NULL, 13943, 22146);
INSERT INTO SCHEMA_NAME.fires VALUES (12, 9, 1, 1709424060000, 1709424060000, 0, 0, 0, 0, NULL, NULL, NULL, 11, NULL, 'task/api/format_sync', 'rerun', 'waiting', NULL, NULL, '{"kind":"task","target":"format_sync","queue":"api","retries":3,"timeout_ms":3600000,"lock":"customer:7"}', NULL, NULL, NULL, '#762:467eef66dc8abba43abc107a6da1d8ba', NULL, NULL, NULL, 0, 0, 0, 0, 0, 0, NULL, 'customer:7', NULL, 13943, 22146);
INSERT INTO SCHEMA_NAME.log VALUES (13, 1, 1709251200000, NULL, '[["created",1,null,null,null,null],["created",2,null,null,null,null],["created",3,null,null,null,null],["created",4,null,null,null,null],["created",5,null,null,null,null],["ended",5,null,5,null,null,"cancelled",null],["created",6,null,null,null,null],["created",7,null,null,null,null],["made",2,1,2,null,1709251200000],["joined",null,null,null,null,null,"worker","{\"subject\": \"4aedf81489d2\"}"],["started",2,1,9,1,null],["completed",2,1,11,1,null],["ended",2,null,12,null,null,"done",null]]');
INSERT INTO SCHEMA_NAME.log VALUES (17, 14, 1709254800000, NULL, '[["made",6,2,7,null,1709254800000],["made",7,3,8,null,1709254800000],["started",7,3,15,1,null],["completed",7,3,16,1,null]]');
INSERT INTO SCHEMA_NAME.log VALUES (20, 18, 1709254807283, NULL, '[["made",1,4,1,null,1709254800000],["started",1,4,18,1,null],["completed",1,4,19,1,null]]');
INSERT INTO SCHEMA_NAME.log VALUES (23, 21, 1709258400000, NULL, '[["made",7,5,17,null,1709258400000],["started",7,5,21,1,null],["completed",7,5,22,1,null]]');
INSERT INTO SCHEMA_NAME.log VALUES (24, 24, 1709260200000, NULL, '[["ended",7,null,23,null,null,"expired",null]]');
INSERT INTO SCHEMA_NAME.log VALUES (30, 25, 1709337600000, NULL, '[["made",4,6,4,null,1709337600000],["started",4,6,25,1,null],["joined",null,null,null,null,null,"runner","{\"subject\": \"31757b14e5dd\"}"],["adopted",4,6,26,1,null,null,"{\"subject\": \"31757b14e5dd\"}"],["failed",4,6,28,1,null],["released",null,null,null,null,null,"left","{\"subject\": \"31757b14e5dd\"}"]]');
INSERT INTO SCHEMA_NAME.log VALUES (33, 31, 1709341207283, NULL, '[["made",1,7,20,null,1709341200000],["started",1,7,31,1,null],["completed",1,7,32,1,null]]');
INSERT INTO SCHEMA_NAME.log VALUES (40, 34, 1709424000000, NULL, '[["made",4,8,29,null,1709424000000],["started",4,8,34,1,null],["joined",null,null,null,null,null,"runner","{\"subject\": \"ae0c9cb3297b\"}"],["adopted",4,8,35,1,null,null,"{\"subject\": \"ae0c9cb3297b\"}"],["failed",4,8,37,1,null],["paused",4,null,38,null,null,"failures",null],["released",null,null,null,null,null,"left","{\"subject\": \"ae0c9cb3297b\"}"]]');
INSERT INTO SCHEMA_NAME.log VALUES (41, 41, 1709424060000, NULL, '[["released",null,null,null,null,null,"left","{\"subject\": \"4aedf81489d2\"}"]]');
INSERT INTO SCHEMA_NAME.log VALUES (42, 42, 1709424060000, NULL, '[["limited",null,null,null,null,null,null,"{\"subject\": \"api\"}"]]');
INSERT INTO SCHEMA_NAME.log VALUES (43, 43, 1709424060000, NULL, '[["created",8,null,null,null,null]]');
INSERT INTO SCHEMA_NAME.log VALUES (44, 44, 1709424060000, NULL, '[["created",9,null,null,null,null]]');
INSERT INTO SCHEMA_NAME.log VALUES (45, 45, 1709424060000, NULL, '[["created",10,null,null,null,null]]');
INSERT INTO SCHEMA_NAME.log VALUES (46, 46, 1709424060000, NULL, '[["created",11,null,null,null,null]]');
INSERT INTO SCHEMA_NAME.log VALUES (50, 47, 1709424060000, NULL, '[["made",11,9,46,null,1709424060000],["made",10,10,45,null,1709424060000],["made",9,11,44,null,1709424060000],["joined",null,null,null,null,null,"worker","{\"subject\": \"w\"}"]]');
INSERT INTO SCHEMA_NAME.log VALUES (51, 51, 1709424060000, NULL, '[["started",9,11,49,1,null]]');
INSERT INTO SCHEMA_NAME.log VALUES (54, 52, 1709424060000, NULL, '[["failed",9,11,51,1,null,"fatal",null],["ended",9,null,52,null,null,"failed",null],["released",null,null,null,null,null,"left","{\"subject\": \"w\"}"]]');
INSERT INTO SCHEMA_NAME.log VALUES (56, 55, 1709424060000, NULL, '[["reopened",9,null,53,null,null],["made",9,12,55,null,null,"rerun",null]]');
INSERT INTO SCHEMA_NAME.marks VALUES (2, 0, 0, 0, NULL, NULL, 0);
INSERT INTO SCHEMA_NAME.marks VALUES (3, 0, 0, 0, NULL, NULL, 0);
INSERT INTO SCHEMA_NAME.marks VALUES (4, 0, 0, 0, NULL, NULL, 0);
INSERT INTO SCHEMA_NAME.marks VALUES (5, 0, 0, 0, NULL, NULL, 0);
INSERT INTO SCHEMA_NAME.marks VALUES (6, 0, 0, 0, NULL, NULL, 0);
INSERT INTO SCHEMA_NAME.marks VALUES (7, 0, 0, 0, NULL, NULL, 0);
INSERT INTO SCHEMA_NAME.marks VALUES (8, 0, 0, 0, NULL, NULL, 0);
INSERT INTO SCHEMA_NAME.marks VALUES (9, 0, 0, 0, NULL, NULL, 0);
INSERT INTO SCHEMA_NAME.marks VALUES (10, 0, 0, 0, NULL, NULL, 0);
INSERT INTO SCHEMA_NAME.marks VALUES (11, 0, 0, 0, NULL, NULL, 0);
INSERT INTO SCHEMA_NAME.marks VALUES (12, 0, 0, 0, NULL, NULL, 0);
INSERT INTO SCHEMA_NAME.marks VALUES (13, 0, 0, 0, NULL, NULL, 0);
INSERT INTO SCHEMA_NAME.marks VALUES (14, 0, 0, 0, NULL, NULL, 0);
INSERT INTO SCHEMA_NAME.marks VALUES (15, 0, 0, 0, NULL, NULL, 0);
INSERT INTO SCHEMA_NAME.marks VALUES (16, 0, 0, 0, NULL, NULL, 0);
INSERT INTO SCHEMA_NAME.marks VALUES (1, 1709424060000, 17342816, 0, NULL, NULL, 0);
INSERT INTO SCHEMA_NAME.output VALUES (6, 0, 4, 1, '\x6261636b65642075700a');
INSERT INTO SCHEMA_NAME.output VALUES (8, 0, 4, 1, '\x6261636b65642075700a');
INSERT INTO SCHEMA_NAME.payloads VALUES (9, '#762:467eef66dc8abba43abc107a6da1d8ba', '{"notes":"long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long "}');
INSERT INTO SCHEMA_NAME.payloads VALUES (10, '#762:467eef66dc8abba43abc107a6da1d8ba', '{"notes":"long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long "}');
INSERT INTO SCHEMA_NAME.payloads VALUES (11, '#762:467eef66dc8abba43abc107a6da1d8ba', '{"notes":"long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long "}');
INSERT INTO SCHEMA_NAME.queues VALUES ('api', 0, 2, 5, 1000);
INSERT INTO SCHEMA_NAME.schedules VALUES (1, 0, 1709251200000, 1709341200000, 2, 7, -1, 0, 0, 0, 0, 33, 1709427607283, 1709427600000, NULL, 'active', 'completed', 'morning', 'ann', NULL, NULL, NULL, '{"kind":"cron","action":{"kind":"task","target":"format_greet","retries":3,"timeout_ms":3600000},"cron":"0 9 * * *","zone":"Asia/Shanghai","jitter_ms":30000}', '{"name":"\u00c9cole"}', NULL, 'default/1000', NULL, 1709341207283, NULL, NULL, 1709251200000, NULL, 0, NULL, NULL, NULL);
INSERT INTO SCHEMA_NAME.schedules VALUES (2, 1709251200000, 1709251200000, 1709251200000, 1, 1, -1, 0, 0, 0, 0, 13, NULL, NULL, NULL, 'done', 'completed', NULL, NULL, NULL, NULL, NULL, '{"kind":"once","action":{"kind":"task","target":"format_greet","retries":3,"timeout_ms":3600000},"after_ms":0}', '{"name":"now"}', NULL, 'default/1000', 'active', NULL, NULL, NULL, -1, NULL, 0, NULL, NULL, NULL);
INSERT INTO SCHEMA_NAME.schedules VALUES (3, 1709467200000, 1709251200000, -1, 0, 0, -1, 0, 0, 0, 0, 3, 1709467200000, 1709467200000, NULL, 'active', NULL, NULL, NULL, NULL, NULL, NULL, '{"kind":"once","action":{"kind":"task","target":"format_greet","retries":3,"timeout_ms":3600000},"after_ms":216000000}', '{"name":"later"}', NULL, 'default/1000', NULL, NULL, NULL, NULL, -1, NULL, 0, NULL, NULL, NULL);
INSERT INTO SCHEMA_NAME.schedules VALUES (4, 1709251200000, 1709251200000, 1709424000000, 2, 8, -1, 2, 0, 0, 0, 39, 9007199254740991, NULL, NULL, 'paused', 'failed', NULL, NULL, NULL, NULL, NULL, '{"kind":"every","action":{"kind":"job","machine":"laptop","timeout_ms":86400000},"every_ms":86400000,"pause_after":2,"label":"backup"}', '{"argv": ["/bin/sh", "-c", "echo backed up; exit 3"], "cwd": "/srv/app", "env": {"A": "b"}, "stdin": null, "sandbox": false}', NULL, 'default/1000', NULL, NULL, NULL, NULL, 1709251200000, NULL, 0, NULL, NULL, NULL);
INSERT INTO SCHEMA_NAME.schedules VALUES (5, 1709251200000, 1709251200000, 1709251200000, 0, 0, -1, 0, 0, 0, 0, 6, NULL, NULL, 1709856000000, 'cancelled', NULL, NULL, NULL, NULL, NULL, NULL, '{"kind":"every","action":{"kind":"task","target":"format_absent","retries":3,"timeout_ms":3600000},"every_ms":3600000,"for_ms":604800000}', '{}', NULL, 'default/1000', NULL, NULL, NULL, NULL, -1, NULL, 0, NULL, NULL, NULL);
INSERT INTO SCHEMA_NAME.schedules VALUES (6, 1709254800000, 1709251200000, 1709254800000, 1, 2, -1, 0, 1, 0, 0, 14, 9007199254740991, NULL, NULL, 'active', NULL, NULL, NULL, NULL, 'chat', NULL, '{"kind":"once","action":{"kind":"prompt","target":"chat","retries":5,"backoff_ms":5000,"timeout_ms":86400000},"after_ms":3600000}', '{"text": "Stretch.", "mode": "self", "check": null}', NULL, 'default/1000', NULL, NULL, NULL, NULL, -1, NULL, 0, NULL, NULL, NULL);
INSERT INTO SCHEMA_NAME.schedules VALUES (7, 1709251200000, 1709251200000, 1709258400000, 2, 5, -1, 0, 0, 0, 0, 24, NULL, NULL, 1709260200000, 'expired', 'completed', NULL, NULL, NULL, NULL, NULL, '{"kind":"every","action":{"kind":"task","target":"format_greet","retries":3,"timeout_ms":3600000},"every_ms":3600000,"for_ms":9000000,"missed":"all","overlap":"allow"}', '{"name":"brief"}', NULL, 'default/1000', 'active', NULL, NULL, NULL, -1, NULL, 0, NULL, NULL, NULL);
INSERT INTO SCHEMA_NAME.schedules VALUES (8, 1710237600000, 1709424060000, 1709424060000, 0, 0, -1, 0, 0, 0, 0, 43, 1710237600000, 1710237600000, NULL, 'active', NULL, NULL, NULL, NULL, NULL, NULL, '{"kind":"calendar","action":{"kind":"task","target":"format_absent","retries":3,"timeout_ms":3600000},"zone":"Europe/London","start":1710237600000,"days":14,"exclude":[["2024-12-24","2024-12-26"]],"max_late_ms":7200000,"alert_after_ms":1296000000}', '{}', NULL, 'default/1000', NULL, NULL, 1711533600000, NULL, 1709424060000, NULL, 0, NULL, NULL, NULL);
INSERT INTO SCHEMA_NAME.schedules VALUES (9, 1709424060000, 1709424060000, 1709424060000, 1, 11, -1, 1, 1, 0, 0, 56, 9007199254740991, NULL, NULL, 'active', 'failed', 'sync-0', NULL, NULL, NULL, NULL, '{"kind":"once","action":{"kind":"task","target":"format_sync","queue":"api","retries":3,"timeout_ms":3600000,"lock":"customer:7"},"after_ms":0}', '#762:467eef66dc8abba43abc107a6da1d8ba', NULL, 'api/1000', NULL, NULL, NULL, NULL, -1, NULL, 0, NULL, 'customer:7', NULL);
INSERT INTO SCHEMA_NAME.schedules VALUES (10, 1709424060000, 1709424060000, 1709424060000, 1, 0, -1, 0, 1, 0, 0, 48, 9007199254740991, NULL, NULL, 'active', NULL, 'sync-1', NULL, NULL, NULL, NULL, '{"kind":"once","action":{"kind":"task","target":"format_sync","queue":"api","retries":3,"timeout_ms":3600000,"priority":1,"lock":"customer:7"},"after_ms":0}', '#762:467eef66dc8abba43abc107a6da1d8ba', NULL, 'api/0999', NULL, NULL, NULL, NULL, -1, NULL, 0, NULL, 'customer:7', NULL);
INSERT INTO SCHEMA_NAME.schedules VALUES (11, 1709424060000, 1709424060000, 1709424060000, 1, 0, -1, 0, 1, 0, 0, 47, 9007199254740991, NULL, NULL, 'active', NULL, 'sync-2', NULL, NULL, NULL, NULL, '{"kind":"once","action":{"kind":"task","target":"format_sync","queue":"api","retries":3,"timeout_ms":3600000,"priority":2,"lock":"customer:7"},"after_ms":0}', '#762:467eef66dc8abba43abc107a6da1d8ba', NULL, 'api/0998', NULL, NULL, NULL, NULL, -1, NULL, 0, NULL, 'customer:7', NULL);
INSERT INTO SCHEMA_NAME.sessions VALUES (0, 0, 0, 'chat', NULL, '', 0, 2592000000, NULL);
INSERT INTO SCHEMA_NAME.starts VALUES (11, 1, 0, 'api');
INSERT INTO SCHEMA_NAME.store VALUES (2, '{}', '2026f');
SELECT pg_catalog.setval('SCHEMA_NAME.event_ids', 56, true);
SELECT pg_catalog.setval('SCHEMA_NAME.fire_ids', 12, true);
SELECT pg_catalog.setval('SCHEMA_NAME.schedule_ids', 11, true);
ALTER TABLE ONLY SCHEMA_NAME.facts
    ADD CONSTRAINT facts_pkey PRIMARY KEY (name);
ALTER TABLE ONLY SCHEMA_NAME.fires
    ADD CONSTRAINT fires_pkey PRIMARY KEY (id) WITH (fillfactor='45');
ALTER TABLE ONLY SCHEMA_NAME.holders
    ADD CONSTRAINT holders_pkey PRIMARY KEY (id);
ALTER TABLE ONLY SCHEMA_NAME.log
    ADD CONSTRAINT log_pkey PRIMARY KEY (id);
ALTER TABLE ONLY SCHEMA_NAME.marks
    ADD CONSTRAINT marks_pkey PRIMARY KEY (slot);
ALTER TABLE ONLY SCHEMA_NAME.origin
    ADD CONSTRAINT origin_pkey PRIMARY KEY (stamp);
ALTER TABLE ONLY SCHEMA_NAME.outbox
    ADD CONSTRAINT outbox_pkey PRIMARY KEY (id);
ALTER TABLE ONLY SCHEMA_NAME.output
    ADD CONSTRAINT output_pkey PRIMARY KEY (fire_id, attempt, "position");
ALTER TABLE ONLY SCHEMA_NAME.payloads
    ADD CONSTRAINT payloads_pkey PRIMARY KEY (schedule_id, name);
ALTER TABLE ONLY SCHEMA_NAME.queues
    ADD CONSTRAINT queues_pkey PRIMARY KEY (id);
ALTER TABLE ONLY SCHEMA_NAME.schedules
    ADD CONSTRAINT schedules_pkey PRIMARY KEY (id) WITH (fillfactor='32');
ALTER TABLE ONLY SCHEMA_NAME.server_runs
    ADD CONSTRAINT server_runs_pkey PRIMARY KEY (started, first_used);
ALTER TABLE ONLY SCHEMA_NAME.sessions
    ADD CONSTRAINT sessions_pkey PRIMARY KEY (id);
ALTER TABLE ONLY SCHEMA_NAME.starts
    ADD CONSTRAINT starts_pkey PRIMARY KEY (fire_id, attempt);
ALTER TABLE ONLY SCHEMA_NAME.store
    ADD CONSTRAINT store_pkey PRIMARY KEY (duebook_format);
ALTER TABLE ONLY SCHEMA_NAME.targets
    ADD CONSTRAINT targets_pkey PRIMARY KEY (id);
CREATE UNIQUE INDEX fires_at_front ON SCHEMA_NAME.fires USING btree (lock) WHERE ((lock IS NOT NULL) AND (lane <> 'held'::text) AND (lane <> 'in line'::text));
CREATE INDEX fires_by_keep ON SCHEMA_NAME.fires USING btree (keep, id) WHERE ((unlogged = 1) AND (keep IS NOT NULL));
CREATE INDEX fires_by_lane ON SCHEMA_NAME.fires USING btree (lane, ready, id) WHERE (lane IS NOT NULL);
CREATE UNIQUE INDEX fires_by_occurrence ON SCHEMA_NAME.fires USING btree (occurrence, schedule_id) WITH (fillfactor='45') WHERE (occurrence IS NOT NULL);
CREATE INDEX fires_by_schedule ON SCHEMA_NAME.fires USING btree (schedule_id, id) WITH (fillfactor='45') WHERE (schedule_id IS NOT NULL);
CREATE INDEX fires_for_search ON SCHEMA_NAME.fires USING btree (((id >> 8)), ((COALESCE(ended, '9007199254740991'::bigint) >> 8)), task_key, queue_key, substr(state, 1, 2)) WHERE (((id >> 8) IS NOT NULL) AND (state <> 'running'::text));
CREATE INDEX fires_in_line ON SCHEMA_NAME.fires USING btree (lock, (
CASE
    WHEN (ready < due) THEN ready
    ELSE due
END), schedule_id, id) WHERE ((lock IS NOT NULL) AND ((lane || ''::text) = 'in line'::text));
CREATE INDEX fires_by_lateness ON SCHEMA_NAME.fires USING btree ((schedule_id + 0), (CASE WHEN freed > due THEN freed ELSE due END), id) WHERE state = 'waiting' AND kind = 'occurrence';
CREATE INDEX fires_killed ON SCHEMA_NAME.fires USING btree (killed, id) WHERE ((killed = 1) AND (state = 'running'::text));
CREATE INDEX fires_lingering ON SCHEMA_NAME.fires USING btree (((schedule_id + 0)), id) WHERE ((unlogged = 1) AND (keep IS NULL));
CREATE INDEX fires_outstanding ON SCHEMA_NAME.fires USING btree (id) WHERE (outstanding = 1);
CREATE INDEX fires_unusual ON SCHEMA_NAME.fires USING btree (state, id) WHERE ((state <> 'completed'::text) AND (lane IS NULL));
CREATE INDEX log_corrected ON SCHEMA_NAME.log USING btree (id) WHERE (substr(events, 1, 13) = '[["corrected"'::text);
CREATE INDEX output_by_schedule ON SCHEMA_NAME.output USING btree (schedule_id, fire_id) WHERE (schedule_id IS NOT NULL);
CREATE INDEX schedules_attended ON SCHEMA_NAME.schedules USING btree (NULLIF(wake, '-2'::integer), id) WHERE ((NULLIF(wake, '-2'::integer) IS NOT NULL) AND (COALESCE(session, creator) IS NOT NULL));
CREATE INDEX schedules_by_creator ON SCHEMA_NAME.schedules USING btree (creator, COALESCE(wake, ('-1'::integer)::bigint)) WHERE (creator IS NOT NULL);
CREATE INDEX schedules_by_keep ON SCHEMA_NAME.schedules USING btree (keep, id) WHERE (keep IS NOT NULL);
CREATE UNIQUE INDEX schedules_by_key ON SCHEMA_NAME.schedules USING btree (COALESCE(owner, ''::text), key) WHERE (key IS NOT NULL);
CREATE INDEX schedules_by_line ON SCHEMA_NAME.schedules USING btree (line, NULLIF(wake, '9007199254740991'::bigint), id) WHERE (NULLIF(wake, '9007199254740991'::bigint) IS NOT NULL);
CREATE INDEX schedules_by_lock ON SCHEMA_NAME.schedules USING btree (lock, lock_due, id) WHERE (lock_due IS NOT NULL);
CREATE INDEX schedules_by_owner ON SCHEMA_NAME.schedules USING btree (owner, id) WHERE (owner IS NOT NULL);
CREATE INDEX schedules_by_session ON SCHEMA_NAME.schedules USING btree (session, COALESCE(wake, ('-1'::integer)::bigint)) WHERE (session IS NOT NULL);
CREATE INDEX schedules_by_wake ON SCHEMA_NAME.schedules USING btree (wake, id) WHERE (wake IS NOT NULL);
CREATE INDEX schedules_in_trouble ON SCHEMA_NAME.schedules USING btree (state, streak, last_event) WHERE ((streak > 0) OR (state = 'paused'::text));
CREATE INDEX sessions_by_keep ON SCHEMA_NAME.sessions USING btree (keep, id);
CREATE INDEX starts_by_queue ON SCHEMA_NAME.starts USING btree (queue, at);
