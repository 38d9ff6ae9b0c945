-- One dialect serves SQLite and PostgreSQL: only BIGINT and TEXT, and times as microseconds since 1970.
CREATE TABLE events (
    seq      BIGINT PRIMARY KEY,
    id       TEXT NOT NULL UNIQUE,
    at       BIGINT NOT NULL,
    tenant   TEXT NOT NULL,
    slot     TEXT NOT NULL,
    -- Empty where an event has none.
    function_name TEXT NOT NULL,
    commit_id     TEXT NOT NULL,
    body     TEXT NOT NULL
);
CREATE INDEX events_by_tenant ON events (tenant, seq);
CREATE INDEX events_by_function ON events (tenant, function_name, seq);
CREATE INDEX events_by_commit ON events (tenant, commit_id, seq);

CREATE TABLE logs (
    event_id TEXT PRIMARY KEY,
    at       BIGINT NOT NULL,
    log      TEXT NOT NULL
);
