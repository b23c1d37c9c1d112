"""The server of a Flower deployment: a SuperLink, and `flwr run` to start the app. It ends when the app does.

python flower_server.py APP RUN_CONFIG
"""

import ast
import json
import os
import socket
import subprocess
import sys
import time
from pathlib import Path

PORT = 9092
HOME = Path("/dev/shm/superlink")  # The run has its own /dev/shm, which ends with it.

HOME.mkdir()
(HOME / "config.toml").write_text(f'[superlink.cell]\naddress = "127.0.0.1:{PORT}"\ninsecure = true\n')
os.environ.update(FLWR_HOME=str(HOME), FLWR_TELEMETRY_ENABLED="0", FLWR_DISABLE_UPDATE_CHECK="1")
options = ["--insecure", "--host", "0.0.0.0", "--port", str(PORT), "--disable-runtime-dependency-installation"]
link = subprocess.Popen(["flower-superlink", *options], stdout=sys.stderr)
while link.poll() is None and socket.socket().connect_ex(("127.0.0.1", PORT)):
    time.sleep(0.1)

# Flower streams the app's log, under a second late. The server's evaluation after each round becomes a row of `rounds`.
command = ["flwr", "run", sys.argv[1], "cell", "--stream", "--run-config", sys.argv[2]]
with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as app:
    for line in app.stdout:
        print(line, end="")
        if metrics := line.partition("> MetricRecord: ")[2]:
            print("GRADWAVE_ROUND", json.dumps(ast.literal_eval(metrics)))
if app.returncode:
    sys.exit(app.returncode)

# `flwr run` exits with 0 even if the app has failed.
[run] = json.loads(subprocess.check_output(["flwr", "list", "cell", "--format", "json"]))["runs"]
if run["status"] != "finished:completed":
    sys.exit(f"The app ended as {run['status']}.")
