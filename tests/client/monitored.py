"""An agent with the monitor on. Each line of its input is a scene; it answers with a line when that has been played."""

import os
import socket
import subprocess
import sys
import threading
from pathlib import Path

from acrfence import Fence
from acrfence._context import monitor

folder, port = Path(sys.argv[1]), int(sys.argv[2])
WRITER = 'while read name; do echo x > "$name"; echo done; done'
elder = subprocess.Popen(["/bin/sh", "-c", WRITER], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, bufsize=1)
os.environ["ACRFENCE_THREAD"] = "default"
fence = Fence(timeout=60)


def say(*words):
    print(*words, flush=True)


def in_thread(work):
    thread = threading.Thread(target=work)
    thread.start()
    thread.join()


@fence.tool
def busy():
    say("inside")
    input()  # The test's unrelated process acts now.
    socket.create_connection(("127.0.0.1", port)).close()
    fence.restored("another thread")
    fence.close()
    fence.restored("on a new connection")
    Path(__file__).read_text()
    in_thread(lambda: (folder / "by thread").write_text("x"))
    subprocess.run(["/bin/sh", "-c", f"/bin/cp /dev/null '{folder}/by grandchild'; true"], check=True)
    print(folder / "by elder", file=elder.stdin)
    elder.stdout.readline()
    (folder / 'line\nbreak "é"').write_text("x")
    (folder / "by thread").rename(folder / "last")


@fence.tool
def write(name: str, count: int = 1):
    for number in range(count):
        (folder / f"{name}-{number}").write_text("x")


@fence.tool
def outer():
    write("inner")


def forked():
    if (child := os.fork()) == 0:
        write("forked")
        os._exit(0)
    os.waitpid(child, 0)


def many():
    for number in range(30):
        (folder / "between calls").write_text("x")
        write(f"call {number}")


scenes = {"busy": busy, "outer": outer, "forked": forked, "many": many, "flood": lambda: write("flood", 80)}
say(monitor._watch.problem or f"tracer {monitor._watch.tracer.pid}")
for line in sys.stdin:
    scenes[line.strip()]()
    say("played")
