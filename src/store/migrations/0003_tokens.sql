CREATE TABLE tokens (
    id      TEXT PRIMARY KEY,
    -- The SHA-256 of the secret, which is kept nowhere.
    hash    TEXT NOT NULL UNIQUE,
    revoked BIGINT NOT NULL,
    -- Empty for an admin's.
    tenant  TEXT NOT NULL,
    body    TEXT NOT NULL
);
CREATE INDEX tokens_by_tenant ON tokens (tenant);

-- Sign-ins to the dashboard. One is good only while its token is.
CREATE TABLE sessions (
    hash       TEXT PRIMARY KEY,
    token_hash TEXT NOT NULL,
    expires_at BIGINT NOT NULL
);
CREATE INDEX sessions_by_expiry ON sessions (expires_at);
