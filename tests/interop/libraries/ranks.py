"""Several processes that print to one standard output at once, unbuffered, as ranks under torchrun do.

usage: python -u ranks.py STYLE RANKS STEPS PRINTED.json

Each loss is between 1 and 3. Those of each rank are saved in PRINTED.json, as text.
"""

import json
import multiprocessing
import random
import sys
from pathlib import Path

STYLES = {
    "words": lambda rank, step, loss: print(rank, "step", step, "loss:", loss),
    "named": lambda rank, step, loss: print("rank", rank, "step", step, "loss:", loss),
    "rows": lambda rank, step, loss: print(step, loss, 0.5, sep=","),
    "columns": lambda rank, step, loss: print(step, loss, 0.5, sep="  "),
    "string": lambda rank, step, loss: print(f"[rank {rank}] step {step} loss={loss}"),
    "pair": lambda rank, step, loss: print(f"loss={loss}"),
    "prefixed": lambda rank, step, loss: print(f"{rank}: step {step} loss={loss}"),
}
HEADERS = {"rows": "step,loss,acc", "columns": "step  loss  acc"}


def losses_of(rank: int, steps: int) -> list[str]:
    generator = random.Random(rank)
    return [f"{generator.uniform(1, 3):.4f}" for _ in range(steps)]


def train(style: str, rank: int, steps: int, start) -> None:
    start.wait()
    for step, loss in enumerate(losses_of(rank, steps)):
        STYLES[style](rank, step, loss)


if __name__ == "__main__":
    style, ranks, steps = sys.argv[1], int(sys.argv[2]), int(sys.argv[3])
    Path(sys.argv[4]).write_text(json.dumps([losses_of(rank, steps) for rank in range(ranks)]))
    if style in HEADERS:
        print(HEADERS[style])
    start = multiprocessing.Barrier(ranks)
    workers = [multiprocessing.Process(target=train, args=(style, rank, steps, start)) for rank in range(ranks)]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join()
