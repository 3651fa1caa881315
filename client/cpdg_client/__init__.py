"""The Python client of a CPDG server."""

from cpdg_client.calls import Job
from cpdg_client.clients import AsyncClient, Client
from cpdg_client.errors import ApiError, CpdgError, TrainingError, UnreachableError

__all__ = ["ApiError", "AsyncClient", "Client", "CpdgError", "Job", "TrainingError", "UnreachableError"]
