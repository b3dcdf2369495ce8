"""An HTTP server of the test's own, for what the service or its client calls."""

import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


@contextmanager
def receiving(respond):
    """Keeps the body of each POST in `bodies`, and calls `respond` with the handler."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            mock.bodies.append(self.rfile.read(int(self.headers["Content-Length"])))
            respond(self)

        def response(self, status, body=b"", headers=None):
            with suppress(OSError):
                self.send_response(status)
                for name, value in {"Content-Length": len(body), **(headers or {})}.items():
                    self.send_header(name, value)
                self.end_headers()
                self.wfile.write(body)

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as mock:
        mock.url, mock.bodies = f"http://127.0.0.1:{mock.server_port}", []
        threading.Thread(target=mock.serve_forever, args=[0.02]).start()
        try:
            yield mock
        finally:
            mock.shutdown()
