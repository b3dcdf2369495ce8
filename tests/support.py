"""Real processes and small data for the tests."""

import base64
import io
import json
import os
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import httpx
import numpy as np
import pandas as pd
from PIL import Image

from invase_service.bundle.folder import sha256
from invase_service.modalities.image.preprocessing import boxes
from tests.forked import Forked

ROOT = Path(__file__).parent.parent
DEMO = ROOT / "models/penguins"
FIXTURES = ROOT / "tests/fixtures"
BIN = Path(sys.executable).parent
ENVIRONMENT = os.environ | {"PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}"}
PENGUIN = {
    "island": "Biscoe",
    "bill_length_mm": 47.5,
    "bill_depth_mm": 14.2,
    "flipper_length_mm": 215,
    "body_mass_g": 5100,
    "sex": None,
}
TITLES = [
    f"{rank} {job}"
    for rank in ("Junior", "Senior", "Chief", "Trainee")
    for job in ("Nurse", "Pilot", "Welder", "Teacher", "Accountant", "Gardener")
]


def run(*command):
    return subprocess.run(
        list(map(str, command)), capture_output=True, text=True, env=ENVIRONMENT, timeout=200
    )


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def wait_for(condition, seconds=30):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.05)
    return result


class Server(httpx.Client):
    def explain(self, *instances, **fields):
        return self.post("/explain", json={"instances": instances, **fields})

    def is_live(self):
        assert self.process.poll() is None, self.log()
        try:
            return self.get("/health/live").is_success
        except httpx.TransportError:
            return False

    def log(self):
        return Path(self.log_file).read_text()

    def metric(self, series):
        lines = self.get("/metrics").text.splitlines()
        return sum(float(line.split()[-1]) for line in lines if line.startswith(series))


@contextmanager
def serving(*arguments, port=None, **variables):
    """`invase serve` in a process of its own."""
    port = port or free_port()
    command = ["serve", *map(str, arguments), "--port", str(port)]
    with (
        tempfile.NamedTemporaryFile() as log,
        Server(base_url=f"http://127.0.0.1:{port}", timeout=60) as server,
    ):
        server.url, server.port, server.log_file = f"http://127.0.0.1:{port}", port, log.name
        # Variables may be read on import, and workers are started by the command itself.
        if variables or "--workers" in command:
            environment = ENVIRONMENT | variables
            server.process = subprocess.Popen(
                [BIN / "invase", *command], stderr=log, env=environment
            )
        else:
            server.process = Forked(command, log.name)
        try:
            wait_for(server.is_live, 60)
            yield server
        finally:
            server.process.terminate()
            server.process.wait(30)


def random_penguins(count, seed=0):
    rng = np.random.default_rng(seed)
    return [
        {
            "island": str(rng.choice(["Biscoe", "Dream", "Torgersen"])),
            "bill_length_mm": round(rng.uniform(33, 59), 1),
            "bill_depth_mm": round(rng.uniform(13, 21), 1),
            "flipper_length_mm": int(rng.integers(172, 231)),
            "body_mass_g": int(rng.integers(2700, 6300)),
            "sex": ["male", "female", None][rng.integers(3)],
        }
        for _ in range(count)
    ]


def simple_frame(rows=300, seed=0):
    """`y` follows `signal`, with noise."""
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame({"signal": rng.normal(size=rows), "noise": rng.normal(size=rows)})
    frame["colour"] = rng.choice(["red", "green"], rows)
    return frame.assign(y=np.where(frame.signal + 0.7 * rng.normal(size=rows) > 0, "yes", "no"))


def edit_manifest(version, **changes):
    manifest = json.loads((version / "manifest.json").read_text()) | changes
    (version / "manifest.json").write_text(json.dumps(manifest))


def replace_file(version, name, content):
    """With a checksum to match."""
    (version / name).write_bytes(content)
    files = json.loads((version / "manifest.json").read_text())["files"]
    edit_manifest(version, files=files | {name: sha256(content)})


def spotted(colour, rng, size=(64, 64)):
    """Grey noise with one coloured patch, if `colour` is given, and that patch's centre."""
    grey = rng.integers(90, 160, (size[1], size[0]), dtype=np.uint8)
    image = Image.fromarray(grey).convert("RGB")
    left, top, right, bottom = box = boxes(size, 8)[rng.integers(64)]
    if colour:
        image.paste(colour, box)
    return image, ((left + right) // 2, (top + bottom) // 2)


def spotted_folder(root, colours=("red", "blue")):
    rng = np.random.default_rng(0)
    for part, count in [("Train", 100), ("test", 15)]:
        for colour in colours:
            folder = root / part / (colour or "nothing")
            folder.mkdir(parents=True)
            for index in range(count):
                spotted(colour, rng)[0].save(folder / f"{index}.PNG")
    return root


def tiny_backbone(folder):
    """A vision transformer with random weights. Its libraries are too slow to import for all."""
    import torch
    import transformers

    torch.manual_seed(0)
    config = transformers.Dinov2Config(
        hidden_size=16,
        num_hidden_layers=1,
        num_attention_heads=2,
        patch_size=2,
        image_size=32,
        initializer_range=0.1,
    )
    transformers.Dinov2Model(config).save_pretrained(folder)
    return folder


def encoded(image, form="PNG", **options):
    file = io.BytesIO()
    image.save(file, form, **options)
    return base64.b64encode(file.getvalue()).decode()
