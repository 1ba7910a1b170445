"""Trains until TERM, then prints a line, takes its time to save, and notes how often TERM came."""

import signal
import time
from pathlib import Path

received = []
signal.signal(signal.SIGTERM, lambda number, frame: received.append(number))
Path("ready").touch()
while not received:
    print("loss=0.5", flush=True)
    time.sleep(0.05)
time.sleep(0.3)
print("saving", flush=True)
time.sleep(2.5)
Path("checkpoint").write_text(f"after {len(received)} TERM")
print("saved", flush=True)
