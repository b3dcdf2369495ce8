"""Calling a running service."""

from invase_service.client.async_client import AsyncClient
from invase_service.client.exchange import MAX_WAIT, RETRIED, ServiceError
from invase_service.client.sync_client import Client

__all__ = ["MAX_WAIT", "RETRIED", "AsyncClient", "Client", "ServiceError"]
