"""nginx in front of the registry, which has neither TLS nor authentication of its own."""

import os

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


def start(servers: Servers, registry: str) -> dict[str, str]:
    """Serves `registry` to user `tenant` with password `s3cret`, and says where."""
    folder = servers.state / "nginx"
    authority = certificates.self_signed(folder)
    basic, bearer = (f"127.0.0.1:{free_port()}" for _ in range(2))
    (folder / "users").write_text("tenant:{PLAIN}s3cret\n")
    (folder / "token").write_text('{"token": "granted"}')
    config = CONFIG % {"basic": basic, "bearer": bearer, "registry": registry}
    # As root, nginx would hand its temporary folder to another user.
    (folder / "nginx.conf").write_text(("user root;" if os.geteuid() == 0 else "") + config)
    nginx = tools.program("nginx").parents[1] / "sbin/nginx"
    servers.start("nginx", nginx, "-p", folder, "-c", "nginx.conf", "-e", "stderr")
    servers.wait_for("nginx", (folder / "nginx.id").exists)
    return {
        "E2E_BASIC_REGISTRY": basic,
        "E2E_BEARER_REGISTRY": bearer,
        "E2E_REGISTRY_CA": str(authority),
        "E2E_REGISTRY_LOG": str(folder / "access.log"),
    }
