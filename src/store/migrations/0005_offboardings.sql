-- When each name was last offboarded. What came before is not the business of a later tenant of that name.
CREATE TABLE offboardings (
    tenant TEXT PRIMARY KEY,
    at     BIGINT NOT NULL
);
INSERT INTO offboardings (tenant, at)
SELECT tenant, MAX(at) FROM events WHERE body LIKE '%"kind":"steered","step":"offboard"%' GROUP BY tenant;
