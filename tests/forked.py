"""Runs `invase` in a process that is forked from one with its modules imported.

That saves each of the tests' many servers a second or more of imports.
"""

import multiprocessing
import os
import signal
import sys

from invase_service.cli import main

_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload(["invase_service.server.launch", "invase_service.cli"])


def _run(arguments, log_file):
    os.dup2(os.open(log_file, os.O_WRONLY | os.O_APPEND), sys.stderr.fileno())
    sys.exit(main(arguments))


class Forked:
    """As much of `subprocess.Popen` as the tests use."""

    def __init__(self, arguments, log_file):
        self._process = _CONTEXT.Process(target=_run, args=(arguments, log_file))
        self._process.start()
        self.pid = self._process.pid

    def poll(self):
        return self._process.exitcode

    def wait(self, seconds):
        self._process.join(seconds)
        assert self.poll() is not None, "it is still running"
        return self.poll()

    def send_signal(self, number):
        if self.poll() is None:
            os.kill(self.pid, number)

    def terminate(self):
        self.send_signal(signal.SIGTERM)
