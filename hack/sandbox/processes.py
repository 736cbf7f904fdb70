"""Background servers. Each leaves its id and its log in one state folder."""

import contextlib
import os
import random
import shutil
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path

from . import SandboxError

_handed_out: set[int] = set()


def free_port() -> int:
    """One below the ephemeral range, so that no outgoing connection takes it first."""
    for port in random.sample(range(20000, 32000), 100):
        with socket.socket() as probe, contextlib.suppress(OSError):
            probe.bind(("127.0.0.1", port))
            if port not in _handed_out:
                _handed_out.add(port)
                return port
    raise SandboxError("found no free port on 127.0.0.1")


def slowdown() -> float:
    """How many times longer things take under the machine's load, up to five."""
    return min(max(1, os.getloadavg()[0] / (os.cpu_count() or 1)), 5)


class Servers:
    def __init__(self, state: Path) -> None:
        self.state = state
        self._children: dict[str, subprocess.Popen[bytes]] = {}
        self._commands: dict[str, tuple[str | Path, ...]] = {}

    def reset(self) -> None:
        self.remove()
        self.state.mkdir(mode=0o700, parents=True)

    def start(self, name: str, *command: str | Path) -> None:
        """The command must name the state folder, by which `stop` knows the id is still ours."""
        with (self.state / f"{name}.log").open("ab") as log:
            child = subprocess.Popen(
                command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, start_new_session=True
            )
        self._children[name], self._commands[name] = child, command
        (self.state / f"{name}.pid").write_text(str(child.pid))

    def wait_for(
        self, what: str, condition: Callable[[], object], seconds: int = 120, interval: float = 0.2
    ) -> None:
        deadline = time.monotonic() + seconds
        while not condition():
            self.check()
            if time.monotonic() > deadline:
                raise SandboxError(f"timed out waiting for {what}; the logs are in {self.state}")
            time.sleep(interval)

    def check(self) -> None:
        for name, child in self._children.items():
            if child.poll() is not None:
                log = self.state / f"{name}.log"
                tail = "\n".join(log.read_text(errors="replace").splitlines()[-10:])
                raise SandboxError(f"{name} exited with {child.returncode}. From {log}:\n{tail}")

    def stop(self, name: str, how: signal.Signals = signal.SIGKILL) -> None:
        record = self.state / f"{name}.pid"
        pid = int(record.read_text())
        if self._is_ours(pid):
            os.kill(pid, how)
        deadline = time.monotonic() + 10
        while self._is_ours(pid) and time.monotonic() < deadline:
            time.sleep(0.05)
        if child := self._children.pop(name, None):
            child.wait(10)
        record.unlink()

    def pids(self) -> dict[str, int]:
        return {name: child.pid for name, child in self._children.items()}

    def exit_code(self, name: str) -> int | None:
        return self._children[name].poll()

    def restart(self, name: str) -> None:
        """Kills it, and starts it again with the same command."""
        self.stop(name)
        self.start_again(name)

    def start_again(self, name: str) -> None:
        """Starts one that was stopped, with the same command."""
        self.start(name, *self._commands[name])

    def stop_all(self) -> None:
        for record in self.state.glob("*.pid"):
            self.stop(record.stem)

    def remove(self) -> None:
        self.stop_all()
        if self.state.exists():
            shutil.rmtree(self.state)

    def _is_ours(self, pid: int) -> bool:
        try:
            return os.fsencode(self.state) in Path(f"/proc/{pid}/cmdline").read_bytes()
        except OSError:
            return False


def run_script(main: Callable[[], int]) -> None:
    """Turns termination into an exception, so that `finally` blocks stop the servers."""
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda received, _: sys.exit(128 + received))
    os.environ["NO_PROXY"] = (
        os.environ.get("NO_PROXY", os.environ.get("no_proxy", "")) + ",127.0.0.1"
    )
    try:
        sys.exit(main())
    except (SandboxError, subprocess.CalledProcessError) as error:
        sys.exit(f"error: {error}")
