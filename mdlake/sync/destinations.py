"""Where a mirror can be. Files appear there whole or not at all."""

import os
from pathlib import Path
from typing import Protocol

from mdlake.model.arguments import as_path
from mdlake.model.errors import UsageError
from mdlake.store.manifest import replace_file

_S3 = "s3://"
_CONNECT_SECONDS, _SILENCE_SECONDS, _ATTEMPTS = 5, 20, 2


class Destination(Protocol):
    def sizes(self) -> dict[str, int]: ...
    def read(self, name: str) -> bytes: ...
    def write(self, name: str, content: bytes) -> None: ...
    def delete(self, name: str) -> None: ...


class Folder:
    def __init__(self, root: Path) -> None:
        self._root = root

    def sizes(self) -> dict[str, int]:
        paths = (Path(folder, name) for folder, _, names in os.walk(self._root) for name in names)
        return {path.relative_to(self._root).as_posix(): path.lstat().st_size for path in paths}

    def read(self, name: str) -> bytes:
        return (self._root / name).read_bytes()

    def write(self, name: str, content: bytes) -> None:
        (self._root / name).parent.mkdir(parents=True, exist_ok=True)
        replace_file(self._root / name, content)

    def delete(self, name: str) -> None:
        (self._root / name).unlink()


class Bucket:
    """Credentials come from AWS's usual variables and files."""

    def __init__(self, prefix: str, endpoint: str | None) -> None:
        from pyarrow import fs

        self._prefix = prefix
        self._everything = fs.FileSelector(prefix, recursive=True, allow_not_found=True)
        self._files = fs.S3FileSystem(
            endpoint_override=endpoint,
            connect_timeout=_CONNECT_SECONDS,
            request_timeout=_SILENCE_SECONDS,
            retry_strategy=fs.AwsStandardS3RetryStrategy(_ATTEMPTS),
            allow_delayed_open=True,
        )

    def sizes(self) -> dict[str, int]:
        found = self._files.get_file_info(self._everything)
        return {each.path.removeprefix(f"{self._prefix}/"): each.size for each in found if each.is_file}

    def read(self, name: str) -> bytes:
        with self._files.open_input_stream(f"{self._prefix}/{name}") as stream:
            return bytes(stream.read())

    def write(self, name: str, content: bytes) -> None:
        with self._files.open_output_stream(f"{self._prefix}/{name}") as stream:
            stream.write(content)

    def delete(self, name: str) -> None:
        self._files.delete_file(f"{self._prefix}/{name}")


def destination(target: str, endpoint: str | None, lake: Path) -> Destination:
    if target.startswith(_S3):
        prefix = target.removeprefix(_S3).rstrip("/")
        endpoint = endpoint or os.environ.get("AWS_ENDPOINT_URL_S3") or os.environ.get("AWS_ENDPOINT_URL")
        if "@" in f"{prefix.partition('/')[0]}{endpoint}" or ":" in prefix or "?" in prefix:
            raise UsageError(
                "Give s3://BUCKET/PREFIX alone. The server goes in --endpoint, and the keys in "
                "AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY."
            )
        if {"", ".", ".."} & set(prefix.split("/")):
            raise UsageError(f"{target} should look like s3://BUCKET/PREFIX.")
        return Bucket(prefix, endpoint)
    if endpoint or "://" in target or target in ("", "-"):
        raise UsageError("A mirror goes to a folder, or to s3://BUCKET/PREFIX, which alone takes --endpoint.")
    root = as_path(target)
    if root.is_relative_to(lake) or lake.is_relative_to(root):
        raise UsageError(f"{root} is inside the lake or around it. Choose a folder elsewhere.")
    if root.is_file():
        raise UsageError(f"{root} is a file. Choose a folder.")
    return Folder(root)
