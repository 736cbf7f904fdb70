"""Namespaces in which a launcher can reach no other host, and can leave no process behind."""

import fcntl
import socket
import struct
import subprocess

from sandbox import SandboxError

UNSHARE = "unshare", "--map-root-user", "--net", "--pid", "--mount-proc", "--kill-child"
SIOCSIFFLAGS, IFF_UP = 0x8914, 1


def run(*command: str) -> int:
    try:
        subprocess.run([*UNSHARE, "true"], check=True)
    except (OSError, subprocess.CalledProcessError) as error:
        raise SandboxError("this suite needs `unshare`, and root or user namespaces") from error
    return subprocess.run([*UNSHARE, *command], check=False).returncode


def raise_loopback() -> None:
    """A new network namespace has only this interface, and it is down."""
    with socket.socket() as handle:
        fcntl.ioctl(handle, SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", IFF_UP))
