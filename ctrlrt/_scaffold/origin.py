"""Where this ctrlrt was installed from. It is not on PyPI, so a new project must name the same place."""

import importlib.metadata
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self
from urllib.parse import urlsplit
from urllib.request import url2pathname


@dataclass(frozen=True)
class Origin:
    """Where pip can get this same ctrlrt."""

    specifier: str
    """What follows the name in a requirement."""
    folder: Path | None = None
    """The local folder that it refers to, which an image's build must be given."""

    @classmethod
    def installed(cls) -> Self:
        """The origin of the running ctrlrt."""
        distribution = importlib.metadata.distribution("ctrlrt")
        record = distribution.read_text("direct_url.json")
        # An installer leaves no record of an index, which is then part of the user's own configuration.
        return cls.recorded(json.loads(record)) if record else cls(f"=={distribution.version}")

    @classmethod
    def recorded(cls, record: dict[str, Any]) -> Self:
        """From the installer's record of a direct URL (PEP 610), which holds no credentials."""
        url, folder = record["url"], None
        if (parts := urlsplit(url)).scheme == "file":
            path = Path(url2pathname(parts.path))
            folder = path.parent if "archive_info" in record else path
        if vcs := record.get("vcs_info"):
            url = f"{vcs['vcs']}+{url}@{vcs['commit_id']}"
        if subdirectory := record.get("subdirectory"):
            url += f"#subdirectory={subdirectory}"
        return cls(f" @ {url}", folder)
