"""Stand-in GPUs: an nvidia-smi on PATH, and plain files as devices."""

import os
import tempfile
from contextlib import contextmanager
from pathlib import Path

from shoal.journal.events import GpuUsed
from shoal.sandbox.resources import gpus
from tests.support.sandboxes import program, put


def uuid_of(index):
    return f"GPU-{index}{'abcdef'[index] * 7}-0000-4000-8000-000000000000"


@contextmanager
def stand_in_gpus(monkeypatch, minors=(0,), names=None, split=()):
    """Yields the folder of devices, which a sandbox shows at the same path. `minors` are in the order of indexes."""
    # Not below /tmp, which a sandbox covers with its scratch folder.
    with tempfile.TemporaryDirectory(dir="/dev/shm") as devices, tempfile.TemporaryDirectory() as programs:
        listed = "".join(
            f"<gpu id='00000000:0{index}:00.0'><product_name>{names[index] if names else 'Stand-in'}</product_name>"
            f"<mig_mode><current_mig>{'Enabled' if index in split else 'N/A'}</current_mig></mig_mode>"
            f"<uuid>{uuid_of(index)}</uuid><minor_number>{minor}</minor_number></gpu>"
            for index, minor in enumerate(minors)
        )
        head = '<?xml version="1.0" ?>\n<!DOCTYPE nvidia_smi_log SYSTEM "nvsmi_device_v12.dtd">'
        report = put(Path(programs, "report.xml"), f"{head}\n<nvidia_smi_log>{listed}</nvidia_smi_log>\n")
        program(Path(programs, "nvidia-smi"), f'[ "$*" = "-q -x" ] && cat {report}')
        for name in ("nvidiactl", "nvidia-uvm", *(f"nvidia{minor}" for minor in minors)):
            put(Path(devices, name))
        monkeypatch.setattr(gpus, "DEVICES", Path(devices))
        monkeypatch.setenv("PATH", f"{programs}:{os.environ['PATH']}")
        monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
        monkeypatch.delenv("CUDA_DEVICE_ORDER", raising=False)
        yield Path(devices)


def gpu_seconds(run):
    """By command, as the journal has them."""
    return {event.key: event.seconds for event in run.events(GpuUsed)}
