"""nginx in front of the registry, which has neither TLS nor authentication of its own."""

import os
from pathlib import Path

from . import certificates, tools
from .processes import Servers, free_port

CONFIG = """
daemon off;
master_process off;
pid nginx.id;
events {}
http {
  log_format short '$request_method $request_uri $status';
  access_log access.log short;
  client_body_temp_path temp;
  proxy_temp_path temp;
  fastcgi_temp_path temp;
  scgi_temp_path temp;
  uwsgi_temp_path temp;
  ssl_certificate tls.crt;
  ssl_certificate_key tls.key;
  auth_basic_user_file users;
  server {
    listen %(basic)s ssl;
    auth_basic registry;
    location / { proxy_pass http://%(registry)s; }
  }
  server {
    listen %(bearer)s ssl;
    location = /token { auth_basic registry; root .; }
    location / {
      if ($http_authorization != "Bearer granted") {
        add_header WWW-Authenticate 'Bearer realm="https://%(bearer)s/token",service="e2e"' always;
        return 401;
      }
      proxy_pass http://%(registry)s;
    }
  }
}
"""


def prepare(folder: Path, registry: str, ports: list[int]) -> tuple[list[str], dict[str, str]]:
    """The command that serves `registry`, on its own IP, to user `tenant` with password `s3cret`.

    With it come the variables that tell the tests where.
    """
    ip = registry.split(":")[0]
    authority = certificates.self_signed(folder, ip)
    basic, bearer = (f"{ip}:{port}" for port in ports)
    (folder / "users").write_text("tenant:{PLAIN}s3cret\n")
    (folder / "token").write_text('{"token": "granted"}')
    config = CONFIG % {"basic": basic, "bearer": bearer, "registry": registry}
    # As root, nginx would hand its temporary folder to another user.
    (folder / "nginx.conf").write_text(("user root;" if os.geteuid() == 0 else "") + config)
    command = [str(prefix() / "sbin/nginx"), "-p", str(folder), "-c", "nginx.conf", "-e", "stderr"]
    return command, {
        "E2E_BASIC_REGISTRY": basic,
        "E2E_BEARER_REGISTRY": bearer,
        "E2E_REGISTRY_CA": str(authority),
        "E2E_REGISTRY_LOG": str(folder / "access.log"),
    }


def prefix() -> Path:
    return tools.program("nginx").parents[1]


def start(servers: Servers, registry: str) -> dict[str, str]:
    """As a local process, beside a registry on loopback."""
    folder = servers.state / "nginx"
    command, variables = prepare(folder, registry, [free_port(), free_port()])
    servers.start("nginx", *command)
    servers.wait_for("nginx", (folder / "nginx.id").exists)
    return variables
