"""Throw-away TLS certificates."""

import subprocess
from pathlib import Path

from . import tools


def self_signed(folder: Path) -> Path:
    """Writes tls.crt and tls.key for 127.0.0.1, and returns the certificate's path."""
    folder.mkdir(parents=True)
    request = (
        "req -x509 -nodes -days 7 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -subj /CN=test "
        "-addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE "
        "-keyout tls.key -out tls.crt"
    )
    command: list[str | Path] = [tools.program("openssl"), *request.split()]
    subprocess.run(command, cwd=folder, check=True, capture_output=True)
    return folder / "tls.crt"
