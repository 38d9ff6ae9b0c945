-- The latest thing to say on a forge about each subject, and whether it has been said.
CREATE TABLE notices (
    tenant    TEXT NOT NULL,
    subject   TEXT NOT NULL,
    slot      TEXT NOT NULL,
    body      TEXT NOT NULL,
    -- 'open' until it has had its last word, then 'verdict' or 'closed'.
    stage     TEXT NOT NULL,
    queued_at BIGINT NOT NULL,
    -- NULL once it has been delivered or given up.
    due_at    BIGINT,
    attempts  BIGINT NOT NULL,
    -- The forge's id for a comment.
    comment   BIGINT,
    PRIMARY KEY (tenant, subject)
);
CREATE INDEX notices_by_stage ON notices (tenant, stage);
CREATE INDEX notices_by_due ON notices (tenant, due_at);

-- When each open pull request's head was first seen. A commit's own date is whatever its author chose.
CREATE TABLE pull_heads (
    tenant  TEXT NOT NULL,
    number  BIGINT NOT NULL,
    head    TEXT NOT NULL,
    seen_at BIGINT NOT NULL,
    PRIMARY KEY (tenant, number)
);
