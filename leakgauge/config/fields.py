"""How an option is declared."""

from typing import Any

from pydantic import BaseModel, ConfigDict, Field


class Options(BaseModel):
    """Options that belong together. A command takes several such sets, as one flat list."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, coerce_numbers_to_str=True)


def option(default: Any, group: str, metavar: str, text: str, **limits: Any) -> Any:
    """`group` is its panel in --help."""
    return Field(default, description=text, json_schema_extra={"group": group, "metavar": metavar}, **limits)


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")
