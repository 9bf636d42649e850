"""Authorising requests with a cloud's own credentials, which are renewed as they expire."""

import asyncio
import threading
from collections.abc import AsyncGenerator
from typing import Any

import httpx2

from shoal.core.errors import UsageError
from shoal.core.text import one_line
from shoal.models.catalog import ModelSpec
from shoal.models.wire_formats.failures import CallError, Kind


def cloud_auth(spec: ModelSpec) -> httpx2.Auth:
    """What signs a cloud's requests. The search for credentials may block, and raises UsageError if it fails."""
    assert spec.sign_in
    try:
        return _Aws(spec) if spec.provider == "bedrock" else _Google(spec)
    except Exception as error:  # Neither library has one type for a file or a helper program that is at fault.
        raise UsageError(
            f"{spec.id} needs {spec.sign_in.name}, and none could be read ({_reason(spec, error)}).",
            f"{spec.sign_in.remedy}.",
        ) from None


class _CloudAuth(httpx2.Auth):
    def __init__(self, spec: ModelSpec) -> None:
        self._spec = spec

    async def async_auth_flow(self, request: httpx2.Request) -> AsyncGenerator[httpx2.Request, httpx2.Response]:
        try:
            headers = await asyncio.to_thread(self._headers, request)
        except Exception as error:
            kind: Kind = "unavailable" if self._is_temporary(error) else "key"
            raise CallError(kind, f"signing in failed: {_reason(self._spec, error)}") from None
        request.headers.update(headers)
        yield request

    def _headers(self, request: httpx2.Request) -> dict[str, str]:
        raise NotImplementedError

    def _is_temporary(self, error: Exception) -> bool:
        """Whether the service that renews credentials was out of reach, and did not refuse them."""
        raise NotImplementedError


class _Aws(_CloudAuth):
    def __init__(self, spec: ModelSpec) -> None:
        from botocore.session import Session

        super().__init__(spec)
        self._credentials = Session().get_credentials()
        if not self._credentials:
            raise LookupError("not in the environment, a profile or a role")

    def _headers(self, request: httpx2.Request) -> dict[str, str]:
        from botocore.auth import SigV4Auth
        from botocore.awsrequest import AWSRequest

        signed = AWSRequest(request.method, str(request.url), data=request.content)
        SigV4Auth(self._credentials.get_frozen_credentials(), "bedrock", self._spec.region).add_auth(signed)
        return dict(signed.headers.items())

    def _is_temporary(self, error: Exception) -> bool:
        from botocore import exceptions

        if isinstance(error, exceptions.ClientError):
            return bool(error.response.get("ResponseMetadata", {}).get("HTTPStatusCode", 0) >= 500)
        return isinstance(error, exceptions.ConnectionError | exceptions.HTTPClientError)


class _Google(_CloudAuth):
    def __init__(self, spec: ModelSpec) -> None:
        import google.auth

        super().__init__(spec)
        self._credentials: Any = google.auth.default(["https://www.googleapis.com/auth/cloud-platform"])[0]
        self._renewing = threading.Lock()

    def _headers(self, request: httpx2.Request) -> dict[str, str]:
        from google.auth.transport.requests import Request

        headers: dict[str, str] = {}
        with self._renewing:
            if not self._credentials.valid:
                self._credentials.refresh(Request())
            self._credentials.apply(headers)
        return headers

    def _is_temporary(self, error: Exception) -> bool:
        from google.auth.exceptions import TransportError

        is_unreachable = any(isinstance(each, TransportError) for each in (error, error.__cause__))
        return is_unreachable or bool(getattr(error, "retryable", False))


def _reason(spec: ModelSpec, error: Exception) -> str:
    return one_line(spec.redact(str(error.args[0] if error.args else type(error).__name__)), 200).rstrip(".")
