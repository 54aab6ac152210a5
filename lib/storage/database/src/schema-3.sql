-- From version 2 to 3. A new database goes this way too.

CREATE TABLE connection_will (
    id INTEGER PRIMARY KEY,
    holder INTEGER NOT NULL,
    connection INTEGER NOT NULL,
    name BLOB NOT NULL,
    assigned_id BLOB NOT NULL,
    delay_s INTEGER NOT NULL,
    address BLOB NOT NULL,
    origin BLOB NOT NULL,
    author BLOB NOT NULL,
    message BLOB NOT NULL,
    room BLOB NOT NULL
);
CREATE UNIQUE INDEX connection_will_holder ON connection_will (holder, connection);
CREATE INDEX connection_will_name ON connection_will (name, holder);

PRAGMA user_version = 3;
