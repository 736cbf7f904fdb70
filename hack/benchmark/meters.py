"""CPU, memory and writes, as the kernel and the API server count them."""

import json
import math
import os
import re
from collections import Counter
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

from sandbox.control_plane import AUDIT_LOG
from sandbox.processes import Servers

from .load import Load

WRITES = ("POST", "PUT", "PATCH", "APPLY", "DELETE")


def percentile(samples: list[float], rank: int) -> float:
    return sorted(samples)[math.ceil(len(samples) * rank / 100) - 1]


def cpu_seconds(pid: int) -> float:
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def stolen_seconds() -> float:
    """CPU time that a hypervisor has given to other machines while this one had work."""
    return int(Path("/proc/stat").read_text().split()[8]) / os.sysconf("SC_CLK_TCK")


def peak_mib(pid: int) -> float:
    return int(re.findall(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[0]) / 1024


def all_writes(load: Load) -> Counter[str]:
    """Everyone's, failed ones too, by verb and resource. Leases, which go by the clock, aside."""
    counts = Counter[str]()
    page = load.call("GET", "/metrics").decode()
    for text, count in re.findall(r"^apiserver_request_total\{(.*)\} (\S+)$", page, re.MULTILINE):
        labels = dict(re.findall(r'(\w+)="(.*?)"', text))
        if labels["verb"] in WRITES and labels["resource"] != "leases":
            target = f"{labels['resource']}/{labels['subresource']}".rstrip("/")
            counts[f"{labels['verb']} {target}"] += int(float(count))
    return counts


@dataclass
class Request:
    verb: str
    resource: str
    name: str
    seconds: float
    is_admitters: bool

    @property
    def is_write(self) -> bool:
        return self.verb not in ("get", "list", "watch") and self.resource != "leases"


class Audit:
    """Tollgate's requests."""

    def __init__(self, servers: Servers) -> None:
        self._path, self._read = servers.state / AUDIT_LOG, 0

    def news(self) -> list[Request]:
        """Those since the last call."""
        with self._path.open("rb") as log:
            log.seek(self._read)
            # The last line may be only half written.
            lines = [it for it in log if it.endswith(b"\n")]
        self._read += sum(map(len, lines))
        return [_request(it) for it in lines]


def _request(line: bytes) -> Request:
    entry = json.loads(line)
    target = entry.get("objectRef", {})
    start, end = (
        datetime.fromisoformat(entry[it].removesuffix("Z"))
        for it in ("requestReceivedTimestamp", "stageTimestamp")
    )
    resource = target.get("resource", "")
    return Request(
        entry["verb"],
        resource,
        target.get("name", ""),
        (end - start).total_seconds(),
        resource.endswith("queues") or "fieldManager=kueue-admission" in entry["requestURI"],
    )
