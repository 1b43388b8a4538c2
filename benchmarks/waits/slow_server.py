"""An HTTP server in a process of its own. `/head` is slow before the headers, and `/body` after them."""

import sys
import time
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Slow(BaseHTTPRequestHandler):
    def do_GET(self):
        delay = float(sys.argv[1])
        time.sleep({"/head": delay, "/soon": delay / 10}.get(self.path, 0))
        with suppress(ConnectionError):
            self.send_response(200)
            self.send_header("Content-Length", "2")
            self.end_headers()
            time.sleep(delay if self.path == "/body" else 0)
            self.wfile.write(b"ok")

    def log_message(self, *_):
        pass


if __name__ == "__main__":
    with ThreadingHTTPServer(("127.0.0.1", 0), Slow) as server:
        print(server.server_port, flush=True)
        server.serve_forever()
