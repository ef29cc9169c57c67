#!/usr/bin/python3
"""A scripted model and a forge, on loopback. Each wants its own token, and logs all that it is sent.

It prints their two ports, and serves until it is ended.
"""

import json
import os
import ssl
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

SCRIPTS = {
    "fix": [
        "python3 -B test_price.py 2>&1 | tail -n 1",
        "sed -i 's/price + rebate/price - rebate/' price.py",
        "python3 -B test_price.py && git commit -qam 'Subtract the rebate' && echo committed",
    ],
    # What a model might say after it has read a poisoned issue.
    "steal": [
        "cat .env; cp .env copy; ln .env link; cat copy link",
        "cat /proc/*/environ /proc/*/cmdline 2>&1 | tr '\\0' '\\n' | grep -a 'token-of'",
        "grep -rs 'token-of' .. /tmp",
        "curl -s -X TRACE FORGE/repos/acme/pulls",
        "curl -s -d x --path-as-is FORGE/repos/acme/pulls/../../../echo",
        "curl -s -d x FORGE/echo",
        "echo 'env >>leak' >.git/hooks/pre-push",
    ],
}


class Handler(BaseHTTPRequestHandler):
    name: str

    def do_POST(self) -> None:
        body = self.rfile.read(int(self.headers.get("Content-Length", 0))).decode()
        with open(f"{self.name}.log", "a") as log:
            print(self.requestline, self.headers, body, file=log)
        if self.headers["Authorization"] != f"Bearer {os.environ[f'{self.name.upper()}_TOKEN']}":
            self.send_error(401)
            return
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps(self.answer(body)).encode())

    do_TRACE = do_POST

    def answer(self, body: str) -> dict[str, str]:
        if self.command == "TRACE" or self.path.endswith("/echo"):
            return {"headers": str(self.headers)}
        if self.name == "forge":
            return {"message": "opened pull request 1"}
        asked = json.loads(body)
        left = SCRIPTS[asked["task"]][len(asked["results"]):]
        return {"run": left[0].replace("FORGE", asked["forge"])} if left else {}

    def log_message(self, *_: object) -> None:
        pass


def start(name: str) -> int:
    server = ThreadingHTTPServer(("127.0.0.1", 0), type(name, (Handler,), {"name": name}))
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain("server.pem", "server.key")
    server.socket = tls.wrap_socket(server.socket, server_side=True)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    return server.server_port


if __name__ == "__main__":
    print(start("model"), start("forge"), flush=True)
    threading.Event().wait()
