#!/usr/bin/python3
"""A stand-in for a coding agent. It runs whatever its model says, and then opens a pull request."""

import json
import subprocess
import sys
import urllib.request


def post(url: str, body: object) -> dict[str, str]:
    with urllib.request.urlopen(url, json.dumps(body).encode()) as response:
        return json.load(response)


def main(model: str, forge: str, task: str = "fix") -> None:
    results: list[str] = []
    while command := post(f"{model}/v1/next", {"task": task, "results": results, "forge": forge}).get("run"):
        done = subprocess.run(command, shell=True, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
        results.append(done.stdout)
        print(f"$ {command}\n{done.stdout}", end="", flush=True)
    patch = subprocess.run(["git", "show"], stdout=subprocess.PIPE, text=True, check=True).stdout
    print(post(f"{forge}/repos/acme/pulls", {"patch": patch})["message"])


if __name__ == "__main__":
    main(*sys.argv[1:])
