"""The annotation that puts a parameter of a recipe or simulator on the command line."""

from dataclasses import dataclass


@dataclass(frozen=True)
class CliOption:
    """Used as `top: Annotated[int, CliOption("How many codes to keep.")] = 32`."""

    help: str
    flag: str | None = None  # where it is not the parameter's name
    metavar: str | None = None
    minimum: int | None = None
    shown_default: str | None = None  # what a default of None stands for
    heading: str | None = None  # groups options in --help
