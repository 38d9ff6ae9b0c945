-- What `dev` has sent, so that every replica can read it. A pack holds the objects that earlier ones of its run lack.
CREATE TABLE dev_saves (
    tenant TEXT NOT NULL,
    run BIGINT NOT NULL,
    seq BIGINT NOT NULL,
    commit_id TEXT NOT NULL,
    saved_at BIGINT NOT NULL,
    bytes BIGINT NOT NULL,
    -- In base64.
    pack TEXT NOT NULL,
    PRIMARY KEY (tenant, run, seq)
);
