"""A real nginx on loopback, which sends each request to the next node in turn."""

import contextlib
import os
import shutil
import subprocess
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from urllib.parse import urlsplit

from bench.ports import await_port, free_port

_CONFIGURATION = """
daemon off;
master_process off;
pid nginx.pid;
events {{}}
http {{
    access_log off;
    {temporary}
    upstream nodes {{ {nodes} keepalive 64; }}
    server {{
        listen 127.0.0.1:{port};
        location / {{
            proxy_pass http://nodes;
            proxy_http_version 1.1;
            proxy_set_header Connection "";
            proxy_set_header Host $http_host;
        }}
    }}
}}
"""
_TEMPORARY = " ".join(f"{kind}_temp_path .;" for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi"))


@contextlib.contextmanager
def round_robin(urls: Iterable[str]) -> Iterator[str]:
    """Yields the balancer's URL."""
    if not (nginx := shutil.which("nginx", path=f"{os.environ.get('PATH', os.defpath)}{os.pathsep}/usr/sbin")):
        raise RuntimeError("This needs nginx. On Debian: apt-get install nginx")
    port, nodes = free_port(), " ".join(f"server {urlsplit(url).netloc};" for url in urls)
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "nginx.conf").write_text(_CONFIGURATION.format(temporary=_TEMPORARY, nodes=nodes, port=port))
        with subprocess.Popen([nginx, "-p", folder, "-c", "nginx.conf", "-e", "stderr"]) as process:
            try:
                await_port(process, port)
                yield f"http://127.0.0.1:{port}"
            finally:
                process.terminate()
