"""Throw-away TLS certificates."""

import subprocess
from pathlib import Path

from . import tools


def self_signed(folder: Path, ip: str = "127.0.0.1") -> Path:
    """Writes tls.crt and tls.key for this address, and returns the certificate's path."""
    folder.mkdir(parents=True)
    request = (
        "req -x509 -nodes -days 7 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -subj /CN=test "
        f"-addext subjectAltName=IP:{ip} -addext basicConstraints=CA:FALSE "
        "-keyout tls.key -out tls.crt"
    )
    command: list[str | Path] = [tools.program("openssl"), *request.split()]
    subprocess.run(command, cwd=folder, check=True, capture_output=True)
    return folder / "tls.crt"
