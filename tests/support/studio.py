"""A stand-in for Label Studio's file server, on loopback."""

import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.support.data import png


@contextmanager
def stand_in(refreshed=b'{"access": "short"}'):
    """Yields its URL, and the path and credentials of each request.

    Every path gives a photograph, except that `moved` redirects and `slow` never ends.
    """
    seen, closing = [], threading.Event()

    class Handler(BaseHTTPRequestHandler):
        def begin(self, status):
            seen.append((self.path, self.headers["Authorization"] or self.headers["Cookie"]))
            self.send_response(status)
            self.send_header("Location", "/data/upload/1/a.png")
            self.send_header("Set-Cookie", "session=1; Path=/")
            self.end_headers()

        def do_GET(self):
            self.begin(302 if self.path.endswith("moved") else 200)
            with suppress(OSError):
                while self.path.endswith("slow") and not closing.wait(0.05):
                    self.wfile.write(b".")
                self.wfile.write(png(1))

        def do_POST(self):
            self.rfile.read(int(self.headers["Content-Length"]))
            self.begin(200)
            self.wfile.write(refreshed)

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}", seen
        finally:
            closing.set()
            server.shutdown()
