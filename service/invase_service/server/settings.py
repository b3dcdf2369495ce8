"""The service's settings. Each is a flag of `invase serve` and a variable, `INVASE_<NAME>`."""

from pathlib import Path

from pydantic import Field, SecretStr
from pydantic_settings import BaseSettings, SettingsConfigDict

from invase_service.runtime.cpus import usable_cores


class Settings(BaseSettings):
    model_config = SettingsConfigDict(
        env_prefix="INVASE_", env_ignore_empty=True, use_attribute_docstrings=True, frozen=True
    )

    path: str | Path | None = None
    """A folder of models or one model, on disk or at an s3://, gs:// or az:// URL.
    Without it, the demo is served."""
    host: str = "127.0.0.1"
    """The address to listen on."""
    port: int = Field(default=8000, ge=0, le=65535)
    """The port to listen on."""
    workers: int = Field(default=1, ge=1, le=256)
    """Processes. A table model uses one core in each."""
    default_model: str | None = None
    """The model of requests that name none. Without it, the only model present at start-up."""
    api_key: SecretStr | None = None
    """The bearer token that clients must send. Prefer the variable: flags show in `ps`."""
    cors_origins: str = ""
    """Origins that browsers may call from, separated by commas."""
    root_path: str = ""
    """The prefix that a proxy strips, so that /docs can find its files."""
    decision_log: Path | None = None
    """A file that gets a JSON line for each instance served. It holds users' values."""
    decision_log_inputs: bool = False
    """Also log each instance and the request's options, which `invase replay` needs."""
    max_body_bytes: int = Field(default=16 << 20, ge=1)
    """The largest request body."""
    max_instances: int = Field(default=10_000, ge=1)
    """The most rows in a request."""
    max_images: int = Field(default=32, ge=1)
    """The most images in a request."""
    max_text_length: int = Field(default=1000, ge=1)
    """The most characters in a category that the model does not know."""
    max_picture_bytes: int = Field(default=256 << 20, ge=1)
    """The most memory that decoding one image may take."""
    max_reply_bytes: int = Field(default=32 << 20, ge=1)
    """The largest response, as estimated before it is written."""
    max_held_bytes: int = Field(default=96 << 20, ge=1)
    """The most bytes of bodies that a worker holds at once, and as many of unread responses."""
    max_connections: int = Field(default=2048, ge=1)
    """The most connections to a worker. A new one then replaces the one silent for longest."""
    max_in_flight: int = Field(default=128, ge=1)
    """The most requests that a worker holds at once. Batches may take a quarter of that."""
    body_timeout: float = Field(default=30, gt=0)
    """Seconds allowed to send a request's headers, to send its body, or to read a response."""
    request_timeout: float = Field(default=300, gt=0)
    """Seconds after a request has arrived at which its work is stopped, with the status 504."""
    reload_interval: float = Field(default=2, gt=0)
    """Seconds between checks of the models' folder for changes."""
    cached_versions: int = Field(default=4, ge=1)
    """How many older versions a worker keeps in memory, across all models."""
    threads: int | None = Field(default=None, ge=1)
    """Threads for one image. Without it, the container's cores divided among the workers."""
    keep_alive: int = Field(default=75, ge=1)
    """Seconds that an idle connection stays open. Keep it above the proxy's, or the two race."""
    drain_seconds: int = Field(default=0, ge=0)
    """Seconds to go on taking requests after SIGTERM, while a load balancer catches up."""
    shutdown_timeout: int = Field(default=20, ge=1)
    """Seconds that requests in flight then get to finish."""

    @property
    def queue_capacity(self) -> int:
        return max(1, self.max_in_flight // 4)

    @property
    def threads_per_worker(self) -> int:
        return self.threads or max(1, usable_cores() // self.workers)
