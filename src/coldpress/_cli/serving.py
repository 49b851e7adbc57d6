"""The commands that serve models."""

from __future__ import annotations

import os
import signal
from pathlib import Path
from typing import Any

import click

from .._formats.errors import InputError
from .._formats.extras import required
from .._formats.text import read_text
from .._runtime import host
from .model_files import opens_a_model
from .options import device_option, finite
from .results import json_option
from .text import INTERRUPTED, PATH, printable

_LIBRARIES = ("aiohttp", "google.protobuf", "grpc", "orjson", "prometheus_client", "uvloop")
_PORT = click.IntRange(0, 65535)
_KEY_VARIABLE = "COLDPRESS_API_KEY"


def _seconds(name: str, default: float, least: float, meaning: str) -> Any:
    kind = click.FloatRange(least, 86400)
    return click.option(name, type=kind, default=default, callback=finite, metavar="SECONDS", help=meaning)


def _api_key(file: Path | None) -> str | None:
    """It is never an argument, which other users of the machine could see."""
    key = os.environ.get(_KEY_VARIABLE) if file is None else read_text(file)
    if key is not None and not ((key := key.strip()) and key.isascii() and key.isprintable()):
        raise InputError(f"{file or _KEY_VARIABLE} must hold the API key, as one line of ASCII")
    return key


@click.command()
@opens_a_model
@click.option("--name", help="Of the model, if there is only one. By default it is its file's or folder's.")
@click.option("--host", default="127.0.0.1", help="The address to listen on; 0.0.0.0 is all of them.")
@click.option("--http-port", type=_PORT, default=8000, help="0 takes a free one.")
@click.option("--grpc-port", type=_PORT, default=8001, help="0 takes a free one.")
@device_option()
@click.option("--threads", type=click.IntRange(1, 256), help="For each model. By default, one for each core.")
@click.option("--max-batch", type=click.IntRange(1, 4096), default=32, help="Rows in a batch; 1 turns batching off.")
@click.option("--max-queue", type=click.IntRange(1), default=128, help="Requests that may wait for one version.")
@click.option("--max-body", type=click.IntRange(1, 2047), default=32, metavar="MIB", help="The size of a request.")
@click.option("--max-connections", type=click.IntRange(1, 1 << 20), default=1024, help="For HTTP, and again for gRPC.")
@_seconds("--timeout", 30, 0.001, "From a request's arrival to its answer.")
@_seconds("--read-timeout", 10, 0.1, "How long a client may stall within a request.")
@_seconds("--poll", 1, 0.05, "How often the files are looked at, and how long they must be still.")
@click.option(
    "--load-priority", type=click.Choice(["low", "normal"]), default="low", help="Of compiling a new version."
)
@_seconds("--drain-delay", 0, 0, "How long to go on taking requests after SIGTERM, while not ready.")
@click.option("--tls-cert", type=PATH, help="A certificate chain in PEM, for both ports.")
@click.option("--tls-key", type=PATH, help="Its key.")
@click.option("--api-key-file", type=PATH, help=f"Holds the key that clients must send. Or set {_KEY_VARIABLE}.")
@click.option("--log-requests", is_flag=True, help="Log a line for each request.")
def serve(model: Path, api_key_file: Path | None, **given: Any) -> None:
    """Serve a model file, a run, or a repository of NAME/VERSION/files, over HTTP and gRPC."""
    if (given["tls_cert"] is None) != (given["tls_key"] is None):
        raise click.UsageError("--tls-cert and --tls-key go together.")
    if given["name"] is not None and (given["name"] in ("", ".", "..") or "/" in given["name"]):
        raise click.BadParameter("it must be a name that a folder could have", param_hint="--name")
    host.require_posix("serve")
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")  # its lines are not JSON
    for library in _LIBRARIES:
        required(library, "serve")
    from .._serving import server
    from .._serving.settings import Recipe, Settings

    recipe = Recipe(*map(given.pop, ("weights", "outputs", "shapes", "options", "max_batch")))
    given["max_body"] <<= 20
    if server.serve(Settings(model, recipe, api_key=_api_key(api_key_file), **given)) == signal.SIGINT:
        raise click.exceptions.Exit(INTERRUPTED)


@click.command()
@click.argument("model", type=PATH)
@click.argument("version", type=click.IntRange(0), required=False)
@click.option("--label", help="Point this label at VERSION, and not the requests that name no version.")
@click.option("--clear", is_flag=True, help="Take the pin or the label away.")
@json_option
def pin(model: Path, version: int | None, label: str | None, clear: bool) -> dict[str, Any]:
    """Pin a served model to a version, or roll it back to one. MODEL is its folder in the repository."""
    from .._serving.policy import write_pin
    from .._serving.repository import versions_in

    if clear == (version is not None):
        raise click.UsageError("Give either a VERSION or --clear.")
    if not (versions := versions_in(model)):
        raise InputError(f"{model} has no versions; give a model's folder, which holds numbered ones")
    if version is not None and version not in versions:
        raise InputError(f"{model} has no version {version}, only {', '.join(map(str, sorted(versions)))}")
    write_pin(model, version, label)
    subject = "Requests that name no version" if label is None else f"Requests for the label {label}"
    fate = f"go to version {version}" if not clear else "go to the latest" if label is None else "are refused"
    click.echo(printable(f"{subject} {fate}, once the server has followed."))
    return {"model": model, "version": version, "label": label}
