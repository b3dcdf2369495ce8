"""The objects under one `s3://`, `gs://` or `az://` URL."""

import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta
from pathlib import Path
from typing import Any

from invase_service.errors import BundleError, InvaseError, needs_extra, printable, quote

# obstore's class for each scheme, and the prefix of the variables that it reads.
SCHEMES = {
    "s3": ("S3Store", "AWS_"),
    "gs": ("GCSStore", "GOOGLE_"),
    "az": ("AzureStore", "AZURE_"),
}
# The library's default is to retry for three minutes.
_MAX_RETRIES = 3
_RETRIES = {"max_retries": _MAX_RETRIES, "retry_timeout": timedelta(seconds=10)}
_URL = re.compile(r"([A-Za-z][A-Za-z0-9+.-]+)://(.*)", re.DOTALL)
_BUCKET = re.compile(r"[A-Za-z0-9][\w.-]*", re.ASCII)


class StoreError(InvaseError):
    """An object store did not do what was asked."""


class Unreachable(StoreError):
    """The store did not respond, or has a fault of its own. A later attempt may succeed."""


def is_url(place: object) -> bool:
    return isinstance(place, str) and _URL.fullmatch(place) is not None


def is_plain_name(name: str) -> bool:
    """Whether this part of a key is safe as the name of a local file."""
    return name not in ("", "..") and name.isprintable() and Path(name).name == name


class Store:
    """Keys are relative to the URL."""

    def __init__(self, url: str) -> None:
        scheme, rest = url.split("://", 1)
        self.scheme, self.parts = scheme.lower(), rest.rstrip("/").split("/")
        # A URL that is rejected may hold a secret, so these messages do not repeat it.
        if self.scheme not in SCHEMES:
            raise StoreError(f"The scheme {quote(scheme)} is unknown. Use s3://, gs:// or az://.")
        is_plain = all(map(is_plain_name, self.parts)) and not {"?", "@"} & set(rest)
        if not is_plain or not _BUCKET.fullmatch(self.parts[0]):
            raise StoreError(
                f"Write the URL as {self.scheme}://BUCKET/PATH, with no '..', '?' or '@'. "
                "Credentials come from the environment."
            )
        self.url = f"{self.scheme}://{'/'.join(self.parts)}"
        self._prefix = "".join(f"{part}/" for part in self.parts[1:])
        kind, self._variables = SCHEMES[self.scheme]
        with needs_extra("stores"):
            import obstore.store
        with self._errors("open"):
            self._client: Any = getattr(obstore.store, kind)(self.parts[0], retry_config=_RETRIES)

    def tags(self) -> dict[str, str]:
        """Every key, with a tag that changes when its object does."""
        with self._errors("read"):
            found = self._client.list(self._prefix or None).collect()
        return {
            one["path"].removeprefix(self._prefix): f"{one['e_tag']} {one['last_modified']}"
            for one in found
            if one["path"].startswith(self._prefix)
        }

    def get(self, key: str) -> bytes:
        with self._errors("read"), suppress(FileNotFoundError):
            return bytes(self._client.get(self._prefix + key).bytes())
        raise BundleError(f"{self.url}/{printable(key, 200)} has just been deleted.")

    def put(self, key: str, content: bytes) -> None:
        with self._errors("write to"):
            self._client.put(self._prefix + key, content)

    def claim(self, key: str) -> bool:
        """Creates an empty object unless it exists. Of several callers at once, one succeeds."""
        # The library does not retry this, and a store may close the connection after a conflict.
        # If a lost attempt did succeed, the key seems taken, which costs only a version's number.
        for _ in range(_MAX_RETRIES):
            with suppress(Unreachable):
                return self._create(key)
        return self._create(key)

    def _create(self, key: str) -> bool:
        from obstore.exceptions import AlreadyExistsError

        with self._errors("write to"), suppress(AlreadyExistsError):
            self._client.put(self._prefix + key, b"", mode="create")
            return True
        return False

    def delete(self, key: str) -> None:
        with self._errors("write to"), suppress(FileNotFoundError):
            self._client.delete(self._prefix + key)

    @contextmanager
    def _errors(self, action: str) -> Iterator[None]:
        """The library's own text is never shown: it can hold a key's ID, or a signed URL."""
        try:
            yield
        except (KeyboardInterrupt, SystemExit):
            raise
        # A setting that Rust cannot parse may be a panic, which is not an Exception.
        except BaseException as error:
            start, variables = f"Cannot {action} {self.url}:", f"the {self._variables}* variables"
            causes = {
                "NoSuchBucket|ContainerNotFound|404 Not Found": "there is no such bucket.",
                "40[13] (Unauthorized|Forbidden)|AccessDenied": (
                    f"access was denied. Check the credentials in {variables}, and their rights."
                ),
                "BadScheme|scheme is not allowed": (
                    f"the endpoint is not HTTPS, which needs {self._variables}ALLOW_HTTP=true."
                ),
                "invalid path|InvalidPath": "a key under it has an empty part, '.' or '..'.",
                "Received redirect|HeaderMalformed": f"check the region in {variables}.",
            }
            for pattern, cause in causes.items():
                if re.search(pattern, str(error)):
                    raise StoreError(f"{start} {cause}") from None
            if re.search(r"HTTP error|status code: (5\d\d|429)", str(error)):
                raise Unreachable(
                    f"{start} the store, or the source of its credentials, is unreachable. "
                    f"Check the network and {variables}."
                ) from None
            raise StoreError(f"{start} the request was not accepted. Check {variables}.") from None
