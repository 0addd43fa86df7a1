"""Load `keras-capsnet serve` with clients, of which a tenth of the requests hold a bad file.

    python benchmarks/serving.py [RUN] [--clients 16] [--seconds 60]

Each sends a digit. The clients share the machine with the server, so leave it idle otherwise.
"""

import argparse
import base64
import http.client
import io
import itertools
import json
import re
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import psutil
from PIL import Image

DIGITS = Path(__file__).parents[1] / "keras_capsnet" / "data" / "mnist_sample.npz"


def body_of(content: bytes) -> str:
    instances = [{"b64": base64.b64encode(content).decode()}]
    return json.dumps({"signature_name": "encoded", "instances": instances})


def client(port: int, path: str, end: float, number: int) -> list[tuple[bool, int, float]]:
    """Return for each request whether it was good, its status and its seconds."""
    file = io.BytesIO()
    Image.fromarray(np.load(DIGITS)["x_test"][number]).save(file, "PNG")
    good, bad = body_of(file.getvalue()), body_of(file.getvalue()[:100])
    connection = http.client.HTTPConnection("127.0.0.1", port)
    found = []
    for count in itertools.count(number):
        if (start := time.monotonic()) > end:
            break
        connection.request("POST", path, good if count % 10 else bad)
        response = connection.getresponse()
        response.read()
        found.append((bool(count % 10), response.status, time.monotonic() - start))
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", nargs="?", default="compact:mnist")
    parser.add_argument("--clients", type=int, default=16)
    parser.add_argument("--seconds", type=float, default=60)
    options = parser.parse_args()
    command = ["keras-capsnet", "serve", options.run, "--port", "0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        urls = (re.search(r":(\d+)(/v1/\S+)", line) for line in server.stderr or ())
        port, path = next(filter(None, urls)).groups()
        end = time.monotonic() + options.seconds
        with ThreadPoolExecutor(options.clients + 1) as pool:
            pool.submit(server.stderr.read)
            jobs = [pool.submit(client, int(port), path, end, n) for n in range(options.clients)]
            megabytes = []
            for _ in range(6):
                time.sleep(options.seconds / 6)
                megabytes.append(psutil.Process(server.pid).memory_info().rss >> 20)
            is_good, status, seconds = np.array([x for job in jobs for x in job.result()]).T
            server.terminate()
    print(f"{len(status) / options.seconds:.0f} requests a second; memory in MB: {megabytes}")
    print("median {:.1f} ms; p99 {:.1f} ms".format(*1000 * np.percentile(seconds, [50, 99])))
    print(f"good ones that failed: {np.sum(status[is_good == 1] != 200)}")
    print(f"bad ones that were not refused: {np.sum(status[is_good == 0] != 400)}")


if __name__ == "__main__":
    main()
