"""Stands between one replica of Tollgate and the API server, and misbehaves."""

import contextlib
import json
import random
import threading
import time
from collections import Counter
from http.client import HTTPException, HTTPResponse
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from .client import Client

REFUSALS = {"409": "Conflict", "429": "TooManyRequests", "500": "InternalError"}
# The request reaches the API server, at once or seconds later, and no answer comes back.
LOST, LATE = "lost response", "late request"
EXPIRED, LAGGING = "expired watch", "lagging watch"
KINDS = [*REFUSALS, LOST, LATE, EXPIRED, LAGGING]


class Proxy(ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self, upstream: Client, seed: int) -> None:
        super().__init__(("127.0.0.1", 0), Relay)
        self.upstream, self.dice = upstream, random.Random(seed)
        self.is_calm = False
        self.injected: Counter[str] = Counter()
        # While `trap` is clear, the next write lands, sets `sprung` and is never answered.
        self.trap, self.sprung = threading.Lock(), threading.Event()
        self.trap.acquire()
        self._spoiled: set[int] = set()
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def roll(self, chance: float, kinds: list[str]) -> str | None:
        if self.is_calm or self.dice.random() >= chance:
            return None
        # The rarest so far, so that even a short run has every kind.
        kind = min(kinds, key=lambda it: (self.injected[it], self.dice.random()))
        self.injected[kind] += 1
        return kind

    def fault_for(self, method: str, path: str, body: bytes) -> str | None:
        """A write is spoilt only once, as Tollgate gives up on an Event after three tries."""
        if method == "GET":
            return self.roll(0.03, ["429", "500", LOST])
        request = hash((method, path, body))
        fault = None if request in self._spoiled else self.roll(0.15, [*REFUSALS, LOST, LATE])
        if fault:
            self._spoiled.add(request)
        return fault


class Relay(BaseHTTPRequestHandler):
    """Speaks HTTP/1.0, so closing the connection ends a body, or loses a response."""

    server: Proxy

    def relay(self) -> None:
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        fault = self.server.fault_for(self.command, self.path, body)
        with contextlib.suppress(OSError, HTTPException):
            if fault in REFUSALS:
                self.start_response(int(fault))
                self.wfile.write(status(int(fault), REFUSALS[fault]))
            else:
                self.forward(body, fault)

    do_GET = do_POST = do_PATCH = do_DELETE = relay

    def forward(self, body: bytes, fault: str | None) -> None:
        if fault == LATE:
            self.server.shutdown_request(self.request)
            time.sleep(self.server.dice.uniform(0.2, 3))
        with contextlib.closing(self.server.upstream.connect()) as upstream:
            wanted = ("Authorization", "Content-Type", "Accept")
            headers = {it: self.headers[it] for it in wanted if it in self.headers}
            upstream.request(self.command, self.path, body or None, headers)
            response = upstream.getresponse()
            if self.command != "GET" and self.server.trap.acquire(blocking=False):
                self.server.sprung.set()
                time.sleep(1)
            elif fault is None:
                self.start_response(response.status)
                if "watch=true" in self.path and response.status == 200:
                    self.stream(response)
                else:
                    self.wfile.write(response.read())

    def stream(self, response: HTTPResponse) -> None:
        for line in response:
            fault = self.server.roll(0.02, [EXPIRED, LAGGING])
            if fault == EXPIRED:
                self.wfile.write(b'{"type": "ERROR", "object": %s}\n' % status(410, "Expired"))
                return
            if fault == LAGGING:
                time.sleep(self.server.dice.uniform(0.2, 2))
            self.wfile.write(line)

    def start_response(self, code: int) -> None:
        self.send_response_only(code)
        self.send_header("Content-Type", "application/json")
        self.end_headers()


def status(code: int, reason: str) -> bytes:
    fields = {"status": "Failure", "message": "injected", "reason": reason, "code": code}
    return json.dumps({"apiVersion": "v1", "kind": "Status", **fields}).encode()
