"""The options for the rules that shape a feed's lists."""

import functools
from typing import Any

import click

from tfwatchtime.cli import options, parsing
from tfwatchtime.cli.help_groups import CommandFunction, HelpGroup, create_option

exclude = create_option(
    HelpGroup.RANKING,
    "--exclude",
    metavar="FILE",
    callback=parsing.validate_paths_exist,
    help="A file of video ids, one per line, to exclude from every list.",
)


def add_feed_rule_options(command: CommandFunction) -> CommandFunction:
    """Adds the options for a feed's rules. `command` receives them as one dict, `rules`."""

    @functools.wraps(command)
    def call_with_rules(
        max_per: dict[str, int],
        new_share: float,
        length_weight: float | None,
        exclude: str | None,
        **other_options: Any,
    ) -> None:
        from tfwatchtime.data.io.ids import read_ids

        excluded_ids = read_ids(exclude) if exclude else ()
        rules = {"max_per": max_per, "new_share": new_share, "length_weight": length_weight, "exclude": excluded_ids}
        command(rules=rules, **other_options)

    return options.add_options(
        call_with_rules,
        options.length_weight,
        create_option(
            HelpGroup.RANKING,
            "--max-per",
            metavar="COL=N",
            multiple=True,
            callback=parsing.parse_limits,
            help="Allow at most N videos with the same value of column COL in each list, such as author_id=2. May be "
            "repeated.",
        ),
        create_option(
            HelpGroup.RANKING,
            "--new-share",
            type=click.FloatRange(0, 1),
            default=0.0,
            metavar="S",
            help="The share of each list, from 0 to 1, to reserve for new videos: those of which the Ranker has seen "
            "no play. [default: 0]",
        ),
        exclude,
    )
