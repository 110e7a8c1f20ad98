"""Saving a scan to lake.toml, with the user's comments and layout left as they are."""

import shutil

from mdlake.config import FILE_NAME, load_settings
from mdlake.model.errors import UsageError
from mdlake.research.definitions import DEFAULT_SCANS, Definitions
from mdlake.store.manifest import patiently, write_file
from mdlake.store.store import Store


def save_scan(store: Store, name: str, expression: str, replace: bool) -> None:
    import tomlkit

    path = (store.root / FILE_NAME).resolve()
    with store.writing():
        settings = load_settings(store.root)
        scans = DEFAULT_SCANS if settings.scans is None else settings.scans
        if name in scans and not replace:
            raise UsageError(f"There is a scan {name!r} already. Choose another name, or replace it.")
        Definitions(settings.features, scans | {name: expression})
        written = path.read_bytes().decode("utf-8-sig") if path.exists() else ""
        document = tomlkit.parse(written)
        # A first [scans] section replaces the default set, which must not vanish for that.
        document.setdefault("scans", scans)[name] = expression
        text = tomlkit.dumps(document)
        if "\r\n" in written:
            text = text.replace("\r\n", "\n").replace("\n", "\r\n")
        draft = path.with_name(f".{path.name}.draft")
        write_file(draft, text.encode())
        if path.exists():
            shutil.copymode(path, draft)
        patiently(lambda: draft.replace(path))
