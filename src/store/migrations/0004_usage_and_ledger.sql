-- A day is the time of its start, in UTC.
CREATE TABLE usage (
    tenant        TEXT NOT NULL,
    slot          TEXT NOT NULL,
    function_name TEXT NOT NULL,
    day           BIGINT NOT NULL,
    calls         BIGINT NOT NULL,
    errors        BIGINT NOT NULL,
    last_call     BIGINT NOT NULL,
    PRIMARY KEY (tenant, day, function_name, slot)
);

-- Of production only: what expiry needs, without a pass over every day.
CREATE TABLE last_calls (
    tenant        TEXT NOT NULL,
    function_name TEXT NOT NULL,
    at            BIGINT NOT NULL,
    PRIMARY KEY (tenant, function_name)
);

-- The stretches of time in which the counters of all routers were being read.
CREATE TABLE watched (
    since BIGINT PRIMARY KEY,
    until BIGINT NOT NULL
);

-- One row: when metering began, and the time of the last reading that was counted.
CREATE TABLE meter (
    id      BIGINT PRIMARY KEY,
    since   BIGINT NOT NULL,
    read_at BIGINT NOT NULL
);

-- Each router's counters as they were when they were last added to `usage`.
CREATE TABLE routers (
    pod     TEXT PRIMARY KEY,
    started BIGINT NOT NULL
);
CREATE TABLE counters (
    pod       TEXT NOT NULL,
    namespace TEXT NOT NULL,
    name      TEXT NOT NULL,
    calls     BIGINT NOT NULL,
    errors    BIGINT NOT NULL,
    PRIMARY KEY (pod, namespace, name)
);

-- A digest of each tenant's terms as they were last put in the history.
CREATE TABLE terms (
    tenant TEXT PRIMARY KEY,
    digest TEXT NOT NULL
);

CREATE TABLE pushes (
    tenant    TEXT NOT NULL,
    commit_id TEXT NOT NULL,
    pusher    TEXT NOT NULL,
    PRIMARY KEY (tenant, commit_id)
);
