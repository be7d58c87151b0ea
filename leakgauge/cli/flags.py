"""Makes a command's flags from an option model in `config`."""

import inspect
from collections.abc import Callable
from typing import Annotated, Any

import typer

from leakgauge.config import CommonOptions, flag

# The help opens with these. The others follow by group.
MOST_USED = (
    "data", "arch", "labels", "size", "held_out_accuracy", "members", "non_members", "only", "fail_on", "out"
)  # fmt: skip


def flags_from(options: type[CommonOptions]) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Every flag arrives as text or None. Pydantic then finds all the bad values at once."""

    def parameter(name: str, kind: Any, info: Any) -> inspect.Parameter:
        annotation = Annotated[kind | None, info]
        return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation)

    config = typer.Option(
        metavar="FILE", help="A YAML file of these options. Flags override it.", rich_help_panel="Run"
    )
    parameters = []
    first = [name for name in MOST_USED if name in options.model_fields]
    for name in dict.fromkeys([*first, *options.model_fields]):
        field = options.model_fields[name]
        extra: Any = field.json_schema_extra
        if not extra:
            continue
        default = ",".join(map(str, field.default)) if isinstance(field.default, tuple) else field.default
        shown = str(default) if type(default) in (str, int) and default != "" else False
        panel = None if name in first else extra["group"]
        settings: dict[str, Any] = {
            "help": field.description,
            "rich_help_panel": panel,
            "show_default": shown,
        }
        kind: type
        if name == "model":
            kind, info = str, typer.Argument(metavar="MODEL", help=field.description)
        elif field.annotation in (bool, bool | None):
            switch = f"{flag(name)}/{flag('no_' + name)}" if field.default is not False else flag(name)
            kind, info = bool, typer.Option(switch, **settings)
        else:
            kind, info = str, typer.Option(flag(name), metavar=extra["metavar"], **settings)
        parameters.append(parameter(name, kind, info))
    parameters.append(parameter("config", str, config))

    def decorate(command: Callable[..., None]) -> Callable[..., None]:
        command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        command.__annotations__ = {p.name: p.annotation for p in parameters}
        return command

    return decorate
