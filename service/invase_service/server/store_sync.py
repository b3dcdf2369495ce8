"""Keeps the served folder in step with an object store.

One thread of the first process does it, for all workers. They read only the folder, so a slow
store holds up no request and no reload.
"""

import threading
import time
from pathlib import Path

from invase_service.bundle.mirror import Mirror
from invase_service.bundle.store import Unreachable
from invase_service.errors import InvaseError
from invase_service.server.observability.logs import describe_error, log


def follow_store(url: str, interval: float) -> Path:
    """Returns the local folder, once it is up to date or the store is found to be unreachable."""
    mirror = Mirror(url, is_served=True)
    try:
        errors = mirror.sync(everything=True)
    except Unreachable as error:
        errors = [error]
    if errors and not mirror.cached():
        raise errors[0]
    reported = _report(errors, set())
    threading.Thread(target=_poll, args=(mirror, interval, reported), daemon=True).start()
    return mirror.folder


def _poll(mirror: Mirror, interval: float, reported: set[str]) -> None:
    while True:
        time.sleep(interval)
        try:
            reported = _report(mirror.sync(everything=True), reported)
        except InvaseError as error:
            reported = _report([error], reported)
        # Whatever went wrong, the next poll may succeed.
        except Exception as error:
            log("error", "store_sync_failed", **describe_error(error))


def _report(errors: list[InvaseError], reported: set[str]) -> set[str]:
    """Logs each cause once, however long it lasts."""
    reasons = set(map(str, errors))
    for reason in sorted(reasons - reported):
        log("error", "store_sync_failed", reason=reason)
    if reported and not reasons:
        log("info", "store_sync_recovered")
    return reasons
