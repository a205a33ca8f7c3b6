"""The bearer token: given as it is, or kept in a file."""

import argparse
import secrets
import tempfile
from contextlib import suppress
from pathlib import Path

from lookhere.errors import InvalidInput


def chosen_token(arguments: argparse.Namespace, create: bool = False) -> str | None:
    """`--token` wins over `--token-file`. With `create`, a missing file gets a random token."""
    from lookhere.client.channels import checked_token

    path: Path | None = arguments.token_file
    if arguments.token or not path:
        return checked_token(arguments.token)
    try:
        if create and not path.exists():
            _create(path)
        token = path.read_text("utf-8-sig", errors="replace").strip()
    except OSError as error:
        raise InvalidInput("token-file", f"cannot use {path}: {error.strerror}") from error
    if not token:  # which must not pass for "no token is needed"
        raise InvalidInput("token-file", f"{path} is empty; put a token in it, or delete it")
    return checked_token(token)


def _create(path: Path) -> None:
    """Servers may start together. The first link wins, and nobody sees a half-written file."""
    with tempfile.NamedTemporaryFile("w", dir=path.parent) as draft:  # only its owner can read it
        print(secrets.token_hex(32), file=draft, flush=True)
        with suppress(FileExistsError):
            path.hardlink_to(draft.name)
