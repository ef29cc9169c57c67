"""A service that does what a request's path names, and answers with the result."""
import os
import socket
import subprocess

GREETING = open("/etc/app/greeting").read().strip()


def greeting() -> str:
    return GREETING


def chmod() -> str:
    path = os.environ["TMPDIR"] + "/file"
    open(path, "w").close()
    os.chmod(path, 0o604)
    return f"{os.stat(path).st_mode & 0o777:o}"


def pry() -> str:
    return open("/etc/app/app.toml").readline().strip()


def fork() -> str:
    children = []
    try:
        while len(children) < 20:
            children.append(subprocess.Popen(["sleep", "99"]))
    except BlockingIOError:
        pass
    for child in children:
        child.kill()
        child.wait()
    return str(len(children))


def in_a_child(*words: str) -> str:
    subprocess.run(words, stdout=subprocess.DEVNULL, check=False)
    return "done"


def nibble() -> str:
    return in_a_child("dd", "if=/dev/zero", "bs=32M", "count=1", "status=none")


def gorge() -> str:
    return in_a_child("dd", "if=/dev/zero", "bs=200M", "count=1", "status=none")


def spin() -> str:
    return in_a_child("sh", "-c", "while :; do :; done")


def crash() -> str:
    os._exit(1)


def main() -> None:
    server = socket.socket(fileno=3) if "LISTEN_FDS" in os.environ else socket.create_server(("", 8080))
    acts = {f"/{act.__name__}": act for act in (greeting, chmod, pry, fork, nibble, gorge, spin, crash)}
    while True:
        with server.accept()[0] as client:
            words = client.recv(4096).decode().split()
            if not words:
                continue
            print(words[1], flush=True)
            try:
                answer = acts[words[1]]()
            except OSError as error:
                answer = type(error).__name__
            client.sendall(f"HTTP/1.0 200 OK\r\n\r\n{answer}".encode())


main()
