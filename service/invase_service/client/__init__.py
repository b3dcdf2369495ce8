"""Calling a running service."""

from invase_service.client.clients import AsyncClient, Client
from invase_service.client.exchange import MAX_WAIT, RETRIED, ServiceError

__all__ = ["MAX_WAIT", "RETRIED", "AsyncClient", "Client", "ServiceError"]
