"""Commands made from the annotated signature of a recipe or simulator."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property
from inspect import Parameter, Signature, signature
from pathlib import Path
from types import UnionType
from typing import Annotated, Any, Union, get_args, get_origin

import typer
from typer.core import TyperCommand, TyperGroup

from clef_recipes.cli_option import CliOption
from clef_recipes.registry import Simulator, Source

Handler = Callable[..., None]


def command_group(
    registry: Mapping[str, Source | Simulator], make_handler: Callable[[str], Handler]
) -> type[TyperGroup]:
    """A group with one command for each entry of the registry."""

    class Group(TyperGroup):
        def __init__(self, **settings: Any) -> None:
            super().__init__(**settings)
            for name, entry in registry.items():
                self.add_command(LazyCommand(name, entry.help, make_handler))

    return Group


class LazyCommand(TyperCommand):
    """Listed by its name and help alone. Its module is imported when its options are needed."""

    def __init__(self, name: str, help: str, make_handler: Callable[[str], Handler]) -> None:
        super().__init__(name, help=help)
        self.make_handler = make_handler
        del self.params  # so that the property is used

    @cached_property
    def params(self) -> Any:  # type: ignore[override]
        return self.loaded.params

    @cached_property
    def loaded(self) -> Any:
        app = typer.Typer(add_completion=False)
        app.command(self.name, help=self.help)(self.make_handler(str(self.name)))
        return typer.main.get_command(app)

    def make_context(self, *arguments: Any, **settings: Any) -> Any:
        return self.loaded.make_context(*arguments, **settings)


def with_options(handler: Handler, function: Callable[..., Any], after: str) -> Handler:
    """Make each `CliOption` of `function` an option of the handler, which takes `**options`.

    In the help, they follow the handler's parameter `after`.
    """
    parameters: list[Parameter] = []
    for own in signature(handler).parameters.values():
        if own.kind != own.VAR_KEYWORD:
            parameters.append(own.replace(kind=own.KEYWORD_ONLY))
        if own.name == after:
            parameters += _options(function)
    handler.__signature__ = Signature(parameters)  # type: ignore[attr-defined]
    return handler


def given(options: Mapping[str, Any]) -> dict[str, Any]:
    """Without the options that were left out, so that the function's own defaults apply."""
    return {name: value for name, value in options.items() if value is not None}


def _options(function: Callable[..., Any]) -> Iterator[Parameter]:
    for parameter in signature(function, eval_str=True).parameters.values():
        for option in getattr(parameter.annotation, "__metadata__", ()):
            if isinstance(option, CliOption):
                yield _typer_option(parameter, option)


def _typer_option(parameter: Parameter, option: CliOption) -> Parameter:
    kind = _command_line_type(get_args(parameter.annotation)[0])
    flag = option.flag or "--" + parameter.name.replace("_", "-")
    if parameter.default is True:
        flag += "/--no-" + flag.removeprefix("--")
    settings = typer.Option(
        flag,
        help=option.help,
        metavar=option.metavar,
        min=option.minimum,
        show_default=option.shown_default or True,
        rich_help_panel=option.heading,
    )
    return Parameter(
        parameter.name,
        Parameter.KEYWORD_ONLY,
        default=None if parameter.default == () else parameter.default,
        annotation=Annotated[kind, settings],
    )


def _command_line_type(python_type: Any) -> Any:
    """Of the types that Python callers may pass, the one that suits a command line."""
    choices = get_args(python_type) if _is_union(python_type) else (python_type,)
    if Path in choices:
        return Path
    for choice in choices:
        if get_origin(choice) in (Sequence, list):
            return list[get_args(choice)[0]]  # type: ignore[misc]
    return choices[0]


def _is_union(python_type: Any) -> bool:
    return get_origin(python_type) in (Union, UnionType)
