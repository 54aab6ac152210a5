"""Takes what an export to HTTP posts, and stores each message once in SQLite.

It needs only Python. See docs/guides/readings-into-a-database.md.
"""

import argparse
import base64
import hmac
import json
import sqlite3
from contextlib import closing
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

MAX_BODY_BYTES = 16 << 20
# A message keeps these three when it is sent again, so the key turns a repeat away.
SCHEMA = """CREATE TABLE IF NOT EXISTS message (
    topic TEXT, unix_ms INTEGER, position INTEGER, payload,
    PRIMARY KEY (topic, unix_ms, position))"""


def row(line: bytes) -> tuple[str, int, int, str | bytes]:
    message = json.loads(line)
    is_text = "payload" in message
    payload = message["payload"] if is_text else base64.b64decode(message["payload_base64"])
    return message["topic"], message["unix_ms"], message["offset"], payload


class Receiver(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    timeout = 60
    database: Path
    login: bytes

    def do_POST(self) -> None:
        status = self.store()
        self.send_response(status)
        self.send_header("Content-Length", "0")
        if status != HTTPStatus.OK:
            self.send_header("Connection", "close")
        self.end_headers()

    def store(self) -> HTTPStatus:
        length = self.headers.get("Content-Length", "")
        if not length.isdecimal():
            return HTTPStatus.LENGTH_REQUIRED
        if int(length) > MAX_BODY_BYTES:
            return HTTPStatus.REQUEST_ENTITY_TOO_LARGE
        body = self.rfile.read(int(length))
        if not hmac.compare_digest(self.headers.get("Authorization", "").encode(), self.login):
            return HTTPStatus.UNAUTHORIZED
        try:
            rows = [row(line) for line in body.splitlines()]
        except (ValueError, KeyError, TypeError):
            return HTTPStatus.BAD_REQUEST
        # The appliance deletes what is answered with 200, so the commit comes first.
        try:
            with closing(sqlite3.connect(self.database)) as database, database:
                database.execute(SCHEMA)
                database.executemany("INSERT OR IGNORE INTO message VALUES (?, ?, ?, ?)", rows)
        except sqlite3.Error as error:
            self.log_error("%s", error)
            return HTTPStatus.SERVICE_UNAVAILABLE
        return HTTPStatus.OK


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--address", required=True, help="the address to listen on")
    parser.add_argument("--port", type=int, default=8080)
    parser.add_argument("--token-file", type=Path, required=True)
    parser.add_argument("--database", type=Path, default=Path("readings.sqlite"))
    options = parser.parse_args()
    Receiver.database = options.database
    Receiver.login = f"Bearer {options.token_file.read_text('utf-8-sig').strip()}".encode()
    ThreadingHTTPServer((options.address, options.port), Receiver).serve_forever()


if __name__ == "__main__":
    main()
