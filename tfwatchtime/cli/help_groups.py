"""Options that `--help` lists in titled groups."""

import enum
from collections.abc import Callable
from typing import Any

import click

CommandFunction = Callable[..., None]
OptionDecorator = Callable[[CommandFunction], CommandFunction]


class HelpGroup(enum.StrEnum):
    """The titles of the groups, in the order in which `--help` lists them."""

    INPUT = "Input options"
    COLUMNS = "Column options"
    FORMAT = "Parsing options"
    FEATURES = "Feature options"
    TRAINING = "Training options"
    MODEL_OUTPUTS = "Model output options"
    RANKING = "Ranking options"
    EVALUATION = "Evaluation options"
    FEED = "Feed options"
    PUBLISHING = "Publishing options"
    OUTPUT = "Output options"
    OTHER = "Other options"


class GroupedOption(click.Option):
    """An option that belongs to a `HelpGroup`."""

    def __init__(self, *arguments: Any, group: HelpGroup, **attributes: Any) -> None:
        super().__init__(*arguments, **attributes)
        self.group = group


class GroupedCommand(click.Command):
    """A command whose help has a section for each `HelpGroup` that it uses."""

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        rows_by_group: dict[HelpGroup, list[tuple[str, str]]] = {group: [] for group in HelpGroup}
        for parameter in self.get_params(ctx):
            row = parameter.get_help_record(ctx)
            if isinstance(parameter, click.Option) and row:
                group = parameter.group if isinstance(parameter, GroupedOption) else HelpGroup.OTHER
                rows_by_group[group].append(row)
        for group, rows in rows_by_group.items():
            if rows:
                with formatter.section(group):
                    formatter.write_dl(rows)


def create_option(group: HelpGroup, *declarations: str, **attributes: Any) -> OptionDecorator:
    """Returns a `click.option` decorator whose option is listed under `group`."""
    return click.option(*declarations, cls=GroupedOption, group=group, **attributes)
