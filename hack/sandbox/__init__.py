"""A real Kubernetes control plane on loopback, for the demo and the end-to-end suite."""

from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
CACHE = ROOT / ".cache"


class SandboxError(Exception):
    """Something that the user can act on, shown without a traceback."""
