-- From version 2 to 3. A new database goes this way too.

CREATE TABLE connection_will (
    id INTEGER PRIMARY KEY,
    holder INTEGER NOT NULL,
    connection INTEGER NOT NULL,
    name BLOB NOT NULL,
    assigned_id BLOB NOT NULL,
    delay_s INTEGER NOT NULL,
    is_charged INTEGER NOT NULL,
    address BLOB NOT NULL,
    origin BLOB NOT NULL,
    author BLOB NOT NULL,
    message BLOB NOT NULL,
    room BLOB NOT NULL
);
CREATE UNIQUE INDEX connection_will_holder ON connection_will (holder, connection);
CREATE INDEX connection_will_name ON connection_will (name, holder);

-- A new column rewrites no row, so this needs room only for the first page of each table and index.
ALTER TABLE state ADD COLUMN used_bytes INTEGER NOT NULL DEFAULT 0;
ALTER TABLE state ADD COLUMN backlog_bytes INTEGER NOT NULL DEFAULT 0;
ALTER TABLE state ADD COLUMN settings INTEGER NOT NULL DEFAULT 0;
ALTER TABLE state ADD COLUMN migrated_ms INTEGER NOT NULL DEFAULT 0;
ALTER TABLE state ADD COLUMN unsummed_topic TEXT;
ALTER TABLE session ADD COLUMN owner INTEGER NOT NULL DEFAULT 0;
ALTER TABLE session ADD COLUMN port INTEGER NOT NULL DEFAULT 0;
ALTER TABLE session ADD COLUMN left_ms INTEGER NOT NULL DEFAULT 1;
ALTER TABLE session ADD COLUMN last_holder INTEGER NOT NULL DEFAULT 0;
ALTER TABLE session ADD COLUMN charge INTEGER NOT NULL DEFAULT 0;
ALTER TABLE session ADD COLUMN cursors INTEGER NOT NULL DEFAULT 0;
ALTER TABLE session ADD COLUMN scans INTEGER NOT NULL DEFAULT 0;
ALTER TABLE subscription ADD COLUMN placement INTEGER NOT NULL DEFAULT 0;
ALTER TABLE queue ADD COLUMN charge INTEGER NOT NULL DEFAULT 0;
ALTER TABLE queue ADD COLUMN publisher INTEGER NOT NULL DEFAULT 0;
ALTER TABLE queue ADD COLUMN nonce INTEGER NOT NULL DEFAULT 0;
ALTER TABLE unlogged ADD COLUMN charge INTEGER NOT NULL DEFAULT 0;
ALTER TABLE unlogged ADD COLUMN publisher INTEGER NOT NULL DEFAULT 0;
ALTER TABLE owner ADD COLUMN bytes INTEGER NOT NULL DEFAULT 0;
ALTER TABLE owner ADD COLUMN name BLOB;

CREATE TABLE log (
    id INTEGER PRIMARY KEY,
    messages INTEGER NOT NULL DEFAULT 0,
    bytes INTEGER NOT NULL DEFAULT 0,
    charge INTEGER NOT NULL DEFAULT 0,
    kept_messages INTEGER NOT NULL DEFAULT 0,
    kept_bytes INTEGER NOT NULL DEFAULT 0,
    kept_charge INTEGER NOT NULL DEFAULT 0,
    trim_passes INTEGER NOT NULL DEFAULT 0,
    trim_next INTEGER NOT NULL DEFAULT 0,
    trim_reach INTEGER NOT NULL DEFAULT 0,
    is_over INTEGER NOT NULL DEFAULT 0,
    filter TEXT NOT NULL
);
CREATE UNIQUE INDEX log_filter ON log (filter);

CREATE TABLE entry (
    log INTEGER NOT NULL,
    number INTEGER NOT NULL,
    bytes_before INTEGER NOT NULL,
    charge_before INTEGER NOT NULL,
    message INTEGER NOT NULL,
    bytes INTEGER NOT NULL,
    qos INTEGER NOT NULL,
    expires_ms INTEGER NOT NULL,
    author INTEGER NOT NULL,
    publisher INTEGER NOT NULL,
    PRIMARY KEY (log, number)
) WITHOUT ROWID;
CREATE INDEX entry_expiry ON entry (expires_ms) WHERE expires_ms > 0;

CREATE TABLE cursor (
    session INTEGER NOT NULL,
    log INTEGER NOT NULL,
    start INTEGER NOT NULL,
    number INTEGER NOT NULL,
    until INTEGER NOT NULL,
    until_bytes INTEGER NOT NULL,
    options INTEGER NOT NULL,
    owner INTEGER NOT NULL,
    charge INTEGER NOT NULL,
    PRIMARY KEY (session, log, start)
) WITHOUT ROWID;
CREATE INDEX cursor_open ON cursor (log, number, session) WHERE until = 0;
CREATE INDEX cursor_closed ON cursor (log, number, until DESC) WHERE until > 0;

CREATE TABLE scan (
    session INTEGER NOT NULL,
    position INTEGER NOT NULL,
    options INTEGER NOT NULL,
    filter TEXT NOT NULL,
    topic TEXT NOT NULL,
    below INTEGER NOT NULL DEFAULT 0,
    PRIMARY KEY (session, position)
) WITHOUT ROWID;

CREATE TABLE contribution (
    queue INTEGER NOT NULL,
    publisher INTEGER NOT NULL,
    bytes INTEGER NOT NULL,
    PRIMARY KEY (queue, publisher)
) WITHOUT ROWID;

CREATE TABLE shape (
    session INTEGER NOT NULL,
    shape INTEGER NOT NULL,
    owner INTEGER NOT NULL,
    filters INTEGER NOT NULL,
    PRIMARY KEY (session, shape)
) WITHOUT ROWID;
CREATE INDEX shape_owner ON shape (owner, shape);

CREATE TABLE merger (source INTEGER PRIMARY KEY, target INTEGER NOT NULL);

CREATE TABLE review (last_session INTEGER PRIMARY KEY, session INTEGER NOT NULL, filter TEXT NOT NULL);

CREATE TABLE ending (
    number INTEGER PRIMARY KEY,
    key BLOB NOT NULL,
    unix_ms INTEGER NOT NULL,
    messages INTEGER NOT NULL,
    bytes INTEGER NOT NULL
);

CREATE TABLE link (
    session INTEGER PRIMARY KEY,
    is_removed INTEGER NOT NULL,
    batch_end INTEGER NOT NULL,
    set_aside INTEGER NOT NULL,
    state BLOB NOT NULL
);

CREATE TABLE set_aside (
    session INTEGER NOT NULL,
    number INTEGER NOT NULL,
    message INTEGER NOT NULL,
    bytes INTEGER NOT NULL,
    qos INTEGER NOT NULL,
    publisher INTEGER NOT NULL,
    unix_ms INTEGER NOT NULL,
    reason TEXT NOT NULL,
    PRIMARY KEY (session, number)
) WITHOUT ROWID;
CREATE TABLE import (
    id INTEGER PRIMARY KEY,
    number INTEGER NOT NULL,
    done INTEGER NOT NULL,
    awaited_until_ms INTEGER NOT NULL,
    digest BLOB NOT NULL,
    totals BLOB NOT NULL
);
ALTER TABLE session ADD COLUMN imported INTEGER NOT NULL DEFAULT 0;
CREATE INDEX session_imported ON session (imported) WHERE imported > 0;

UPDATE state SET unsummed_topic = '' WHERE position > 0;

PRAGMA user_version = 3;
