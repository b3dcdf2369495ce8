import subprocess

import pytest

from tests.support import BIN, ENVIRONMENT, free_port

# Python runs this as it starts. Only a worker has that argument.
IN_WORKERS = "import os, sys\nif '--multiprocessing-fork' in sys.orig_argv:\n    {}\n"


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ("os.environ['INVASE_DECISION_LOG_INPUTS'] = '1'", "--decision-log-inputs needs a file"),
        ("os._exit(7)", "It exited with the status 7"),
        ("os.kill(os.getpid(), 9)", "It was ended by the signal 9"),
    ],
)
def test_workers_that_cannot_start_end_the_command_with_one_message(fault, cause, tmp_path):
    (tmp_path / "sitecustomize.py").write_text(IN_WORKERS.format(fault))
    path = ":".join(filter(None, [str(tmp_path), ENVIRONMENT.get("PYTHONPATH")]))
    command = [BIN / "invase", "serve", "--workers", "2", "--port", str(free_port())]
    environment = ENVIRONMENT | {"PYTHONPATH": path}
    done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=60)
    assert done.returncode == 1
    [line] = [line for line in done.stderr.splitlines() if not line.startswith("{")]
    assert line.startswith(f"invase: A worker could not start. {cause}")
