"""Where the optional servers are."""

import os
from string import Template

from mdlake.config.section import Section
from mdlake.model.errors import UsageError


class Server(Section, frozen=True):
    url: str | None = None  # ${NAME} stands for an environment variable, so that no password is written down

    def address(self) -> str:
        """The URL with its secrets filled in. It must reach no log, table or message."""
        try:
            return Template(self.url or "").substitute(os.environ)
        except KeyError as name:
            raise UsageError(f"A url in lake.toml needs the environment variable {name}. Set it.") from None
        except ValueError:
            raise UsageError("A url in lake.toml has a stray $. Write it as $$.") from None
