"""Usage: server.py ADDRESS [CERTIFICATE]. Prints its port, serves ./www to one token, and logs to ./seen."""

import os
import ssl
import sys
import time
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

MIB = bytes(1 << 20)


class Handler(SimpleHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def __init__(self, *args):
        super().__init__(*args, directory="www")

    def begin(self, status, **headers):
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name.replace("_", "-"), value)
        self.end_headers()

    def say(self, text):
        self.begin(200, Content_Length=len(text))
        self.wfile.write(text.encode())

    def do_GET(self):
        tokens, name = self.headers.get_all("Authorization", []), self.path.rsplit("/")[-1]
        with open("seen", "a") as log:
            print(self.command, self.path, *tokens, file=log)
        if name == "open":
            self.say(f"open to {self.client_address[0]}\n")
        elif tokens != ["Bearer t0ken-value"]:
            self.send_error(401)
        elif name == "port":
            self.say(f"{self.client_address[1]}\n")
        elif name == "away":
            self.begin(302, Location="/private", Content_Length=0)
        elif name == "events":
            self.begin(200, Content_Type="text/event-stream", Connection="close")
            self.wfile.write(b"data: first\n\n")
            while not os.path.exists("heard"):
                time.sleep(0.01)
            self.wfile.write(b"data: second\n\n")
        elif name == "gibibyte":
            self.begin(200, Content_Length=1 << 30)
            for _ in range(1024):
                self.wfile.write(MIB)
        elif self.command == "PUT":
            left = size = int(self.headers["Content-Length"])
            while left:
                left -= len(self.rfile.read(min(left, len(MIB))))
            self.say(f"{size}\n")
        else:
            super().do_GET()

    do_POST = do_PUT = do_DELETE = do_TRACE = do_GET

    def log_message(self, *_):
        pass


server = ThreadingHTTPServer((sys.argv[1], 0), Handler)
server.handle_error = lambda *_: None
if sys.argv[2:]:
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(sys.argv[2] + ".pem", sys.argv[2] + ".key")
    server.socket = tls.wrap_socket(server.socket, server_side=True, do_handshake_on_connect=False)
print(server.server_port, flush=True)
server.serve_forever()
