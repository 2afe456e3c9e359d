"""A loopback HTTP server whose answers a test decides."""

import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


@contextmanager
def serving(answer):
    """`answer(request)` gives a status, headers and a body. Yields the server's address."""

    class Handler(BaseHTTPRequestHandler):
        def reply(self):
            self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            status, headers, body = answer(self)
            self.send_response(status)
            for name, value in {"Content-Length": len(body), **headers}.items():
                self.send_header(name, str(value))
            self.end_headers()
            if self.command != "HEAD":
                self.wfile.write(body)

        do_GET = do_HEAD = do_POST = reply

        def log_message(self, *arguments):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def ranged(request, content, headers):
    """The answer of a server that honours Range and If-Range."""
    wanted = request.headers.get("Range")
    if not wanted or request.headers.get("If-Range", headers.get("ETag")) != headers.get("ETag"):
        return 200, headers, content
    first, last = wanted.removeprefix("bytes=").split("-")
    body = content[int(first) : int(last) + 1 if last else None]
    if not body:
        return 416, {"Content-Range": f"bytes */{len(content)}"}, b""
    span = f"bytes {first}-{int(first) + len(body) - 1}/{len(content)}"
    return 206, {**headers, "Content-Range": span}, body
