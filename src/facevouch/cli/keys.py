"""`facevouch keys`."""

import json
from contextlib import closing
from typing import Annotated

import typer

from facevouch.cli.output import Db, Json, print_lines
from facevouch.errors import SetupError

app = typer.Typer(no_args_is_help=True, help="Manage the service's API keys.", rich_markup_mode=None)

_SCOPE_HELP = "verify, people:read, people:write, events or metrics. Several may follow the option."


@app.command("add")
def add_key(
    name: str,
    scope: Annotated[list[str], typer.Option(help=_SCOPE_HELP)],
    further_scopes: Annotated[list[str] | None, typer.Argument(hidden=True, metavar="[SCOPE]...")] = None,
    db: Db = None,
) -> None:
    """Create the key NAME, and print its secret. Only a hash is stored, so it is printed once."""
    from facevouch.storage import api_keys
    from facevouch.storage.database import Database

    with closing(Database(db)) as database:
        typer.echo(api_keys.add_key(database, name, scope + (further_scopes or [])))


@app.command("list")
def list_keys(db: Db = None, as_json: Json = False) -> None:
    """List each key's name, scopes and creation time."""
    from facevouch.storage import api_keys
    from facevouch.storage.database import Database

    with closing(Database(db)) as database:
        for key in api_keys.list_keys(database):
            line = (
                json.dumps(key._asdict()) if as_json else f"{key.name}  {','.join(key.scopes)}  {key.added}"
            )
            print_lines(line)


@app.command("remove")
def remove_key(name: str, db: Db = None) -> None:
    """Revoke the key NAME. Every replica rejects it from its next request."""
    from facevouch.storage import api_keys
    from facevouch.storage.database import Database

    with closing(Database(db)) as database:
        if not api_keys.remove_key(database, name):
            raise SetupError(
                f"There is no key named {name!r} in {database.name}.", "Run `facevouch keys list`."
            )
