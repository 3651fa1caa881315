"""What the service can refuse, each with its HTTP status."""

from model.errors import CpdgError


class ServiceError(CpdgError):
    status = 400


class UnauthorisedError(ServiceError):
    status = 401


class ForbiddenError(ServiceError):
    status = 403


class NotFoundError(ServiceError):
    status = 404


class TooSlowError(ServiceError):
    status = 408


class ConflictError(ServiceError):
    status = 409


class TooLargeError(ServiceError):
    status = 413


class MediaTypeError(ServiceError):
    status = 415


class InvalidError(ServiceError):
    status = 422


class OverloadedError(ServiceError):
    status = 429


class UnavailableError(ServiceError):
    status = 503


class PassingError(UnavailableError):
    """The service is already mending this by itself, so it is no problem to report."""
