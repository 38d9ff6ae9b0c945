ALTER TABLE usage ADD COLUMN server_errors BIGINT NOT NULL DEFAULT 0;

-- A router's counters become one JSON object. Those that were not kept before get the highest value that they can
-- have had, so that the first reading does not take all of their past for new.
ALTER TABLE counters ADD COLUMN body TEXT NOT NULL DEFAULT '';
UPDATE counters SET body = '{"total":' || calls || ',"unrouted":' || calls || ',"errors":' || errors
    || ',"serverErrors":' || errors || ',"timeouts":' || errors || ',"abandoned":' || errors
    || ',"unroutedServerErrors":' || errors || '}';
ALTER TABLE counters DROP COLUMN calls;
ALTER TABLE counters DROP COLUMN errors;

-- The calls that checks have made, until a reading of the counters has left them out.
CREATE TABLE check_calls (
    namespace TEXT NOT NULL,
    name      TEXT NOT NULL,
    at        BIGINT NOT NULL,
    body      TEXT NOT NULL,
    PRIMARY KEY (namespace, name, at)
);

-- Each function's last hour, and its health.
CREATE TABLE vitals (
    tenant        TEXT NOT NULL,
    slot          TEXT NOT NULL,
    function_name TEXT NOT NULL,
    at            BIGINT NOT NULL,
    body          TEXT NOT NULL,
    PRIMARY KEY (tenant, slot, function_name)
);
CREATE INDEX vitals_by_time ON vitals (at);

-- Failed calls, in groups that have one cause.
CREATE TABLE errors (
    tenant        TEXT NOT NULL,
    slot          TEXT NOT NULL,
    function_name TEXT NOT NULL,
    release_name  TEXT NOT NULL,
    digest        TEXT NOT NULL,
    calls         BIGINT NOT NULL,
    first_at      BIGINT NOT NULL,
    last_at       BIGINT NOT NULL,
    cause         TEXT NOT NULL,
    traceback     TEXT NOT NULL,
    PRIMARY KEY (tenant, slot, function_name, release_name, digest)
);

-- The last event whose alerts have been queued.
CREATE TABLE alerted (seq BIGINT NOT NULL);
INSERT INTO alerted (seq) SELECT COALESCE(MAX(seq), 0) FROM events;
