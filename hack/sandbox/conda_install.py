"""conda_install.py PREFIX DOWNLOADS PACKAGE...: runs in the environment that has py-rattler."""

import asyncio
import os
import sys
from pathlib import Path

from rattler import Gateway, VirtualPackage, install, solve


async def main(prefix: str, downloads: str, *packages: str) -> None:
    gateway = Gateway(cache_dir=Path(downloads, "index"))
    host = VirtualPackage.detect()
    records = await solve(["conda-forge"], packages, gateway=gateway, virtual_packages=host)
    await install(records, prefix, cache_dir=Path(downloads), show_progress=False)


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
    # rattler's threads can outlive the interpreter and crash it on the way out.
    os._exit(0)
