"""Images that a real kubelet can pull and try to run, for tests/e2e/kubelet."""

import hashlib
import io
import json
import subprocess
import tarfile
import urllib.request
from dataclasses import dataclass
from pathlib import Path

from .kubectl import Object
from .registry import MANIFEST

INDEX = "application/vnd.oci.image.index.v1+json"
CONFIG = "application/vnd.oci.image.config.v1+json"
LAYER = "application/vnd.oci.image.layer.v1.tar"
# Where an ELF header names its machine, and the number of IBM's.
ELF_MACHINE, S390 = slice(18, 20), 22


@dataclass
class Repository:
    url: str

    def upload(self, media_type: str, body: bytes, tag: str = "") -> Object:
        """Returns its descriptor."""
        digest = f"sha256:{hashlib.sha256(body).hexdigest()}"
        method, path = "POST", f"blobs/uploads/?digest={digest}"
        if media_type in (MANIFEST, INDEX):
            method, path = "PUT", f"manifests/{tag or digest}"
        headers = {"Content-Type": media_type}
        request = urllib.request.Request(f"{self.url}/{path}", body, headers, method=method)
        urllib.request.urlopen(request, timeout=60).close()
        return {"mediaType": media_type, "digest": digest, "size": len(body)}

    def image(self, tag: str, program: bytes, platform: Object) -> Object:
        archive, entry = io.BytesIO(), tarfile.TarInfo("container")
        entry.size, entry.mode = len(program), 0o755
        with tarfile.open(fileobj=archive, mode="w") as tar:
            tar.addfile(entry, io.BytesIO(program))
        layer = self.upload(LAYER, archive.getvalue())
        config = platform | {
            "config": {"Entrypoint": ["/container"]},
            "rootfs": {"type": "layers", "diff_ids": [layer["digest"]]},
        }
        parts = {"config": self.upload(CONFIG, json.dumps(config).encode()), "layers": [layer]}
        return self.document(tag, MANIFEST, parts)

    def index(self, tag: str, entry: Object) -> None:
        self.document(tag, INDEX, {"manifests": [entry]})

    def document(self, tag: str, media_type: str, parts: Object) -> Object:
        whole = {"schemaVersion": 2, "mediaType": media_type, **parts}
        return self.upload(media_type, json.dumps(whole).encode(), tag)


def push(state: Path, registry: str, architecture: str) -> str:
    """For nodes of this machine's `architecture`. Returns the name that goes before each tag."""
    source, built = Path(__file__).with_name("container.rs"), state / "container"
    flags = "--edition=2024", "-Ctarget-feature=+crt-static", "-Cstrip=symbols"
    subprocess.run(["rustc", *flags, source, "-o", built], check=True)
    program, foreign = built.read_bytes(), bytearray(built.read_bytes())
    foreign[ELF_MACHINE] = S390.to_bytes(2, "little")

    repository = Repository(f"http://{registry}/v2/container")
    native = repository.image("native", program, {"os": "linux", "architecture": architecture})
    repository.index("index-without-platform", native)

    s390x = {"os": "linux", "architecture": "s390x"}
    entry = repository.image("s390x", bytes(foreign), s390x)
    repository.index("index-of-s390x", entry | {"platform": s390x})
    repository.index("index-of-s390x-without-platform", entry)

    v3 = {"os": "linux", "architecture": "amd64", "variant": "v3"}
    entry = repository.image("amd64-v3", program, v3)
    repository.index("index-of-amd64-v3", entry | {"platform": v3})
    return f"{registry}/container"
