"""Writes TensorBoard events with the real writers. tests/fixtures/tensorboard is its output.

usage: events.py DIRECTORY
"""

import socket
import sys
from pathlib import Path

import numpy as np
import tensorboardX
from tensorboard.compat.proto import event_pb2
from tensorboard.plugins.histogram.summary_v2 import histogram_pb
from tensorboard.plugins.hparams import summary_v2 as hparams
from tensorboard.summary import Writer
from tensorboard.summary.writer.event_file_writer import EventFileWriter
from tensorboard.util.tensor_util import make_tensor_proto

START = 1_700_000_000.5

# The writers put the machine's name into the names of their files.
socket.gethostname = lambda: "host"
root = Path(sys.argv[1])

with tensorboardX.SummaryWriter(str(root)) as plain:
    for step, loss in enumerate([0.9, 0.5, float("nan"), 1e-7]):
        plain.add_scalar("loss", loss, step, walltime=START + step)
    plain.add_scalar("loss_scale", 1024, 0)
    plain.add_scalar("train/loss", 0.75, 0)
    plain.add_text("notes", "loss=7", 0)

for run, accuracy in [("fit/train", 0.875), ("fit/validation", 0.625)]:
    tensors = Writer(str(root / run))
    tensors.add_scalar("epoch_accuracy", accuracy, 3, wall_time=START)
    tensors.close()

kinds = EventFileWriter(str(root / "kinds"))
kinds.add_event(event_pb2.Event(summary=hparams.hparams_pb({"rate": 0.1})))
kinds.add_event(event_pb2.Event(summary=histogram_pb("weights", [1.0, 2.0])))
for number in [np.float64(0.1), np.int32(-3), np.int64(2**60 + 1), np.float16(-0.25)]:
    event = event_pb2.Event(wall_time=START)
    tensor = make_tensor_proto(number)
    event.summary.value.add(tag=f"{number.dtype}", tensor=tensor)
    # TensorFlow's own writer packs the number as bytes.
    packed = event.summary.value.add(tag=f"packed_{number.dtype}").tensor
    packed.dtype, packed.tensor_content = tensor.dtype, number.tobytes()
    kinds.add_event(event)
kinds.close()

(root / "plugins/profile").mkdir(parents=True)
(root / "plugins/profile/x.trace").write_text("accuracy=1\n")
