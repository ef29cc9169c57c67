"""Serves the file that its argument names in each content encoding, and prints its port."""
import gzip
import http.server
import sys
import zlib

with open(sys.argv[1], "rb") as file:
    TEXT = file.read()
GZIP, DEFLATE = gzip.compress(TEXT, 1), zlib.compress(TEXT, 1)
BODIES = {
    "/gzip": ("gzip", GZIP),
    "/deflate": ("deflate", DEFLATE),
    "/raw": ("deflate", DEFLATE[2:-4]),
    "/damaged": ("gzip", GZIP[:-8] + bytes(8)),
}


class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        encoding, body = BODIES[self.path]
        self.send_response_only(200)
        self.send_header("Content-Encoding", encoding)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


server = http.server.HTTPServer(("127.0.0.1", 0), Handler)
print(server.server_port, flush=True)
server.serve_forever()
