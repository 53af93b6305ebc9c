"""The schema of `feed.json`: a feed's options, and the Ranker that it was built from."""

from typing import Annotated, Self

from pydantic import Field, ValidationError

from tfwatchtime._utils.errors import InputError, Option
from tfwatchtime.ranking.feed_ranking import FeedRules
from tfwatchtime.storage.stored_model import JsonObject, StoredModel

DEFAULT_CANDIDATE_COUNT = 50


class FeedOptions(StoredModel):
    """The options that determine a feed's lists.

    Each field's stored key is also its keyword in `Recommender.export`, except for `deleted_item_ids`. Those are the
    videos that `Ranker.forget` has removed.
    """

    candidate_count: Annotated[int, Field(alias="top")] = DEFAULT_CANDIDATE_COUNT
    list_length: Annotated[int | None, Field(alias="shown")] = None
    limits_by_column: Annotated[dict[str, int], Field(alias="max_per")] = Field(default_factory=dict)
    new_item_share: Annotated[float, Field(alias="new_share")] = 0.0
    length_weight: float | None = None
    excluded_item_ids: Annotated[list[str], Field(alias="exclude")] = Field(default_factory=list)
    has_exclude_input: Annotated[bool, Field(alias="takes_exclude")] = False
    deleted_item_ids: Annotated[list[str], Field(alias="forgotten")] = Field(default_factory=list)

    @classmethod
    def from_keywords(cls, **keywords: object) -> Self:
        """Returns the options for the keywords of `Recommender.export`. Raises `InputError` for a wrong type."""
        try:
            return cls.model_validate(keywords)
        except ValidationError as error:
            details = error.errors()[0]
            keyword = Option(str(details["loc"][0]))
            raise InputError(keyword, f" is invalid ({details['msg']}); received {details['input']!r}.") from error

    @property
    def needs_ranker(self) -> bool:
        """Whether an option depends on a Ranker's features or predictions."""
        return bool(self.limits_by_column or self.new_item_share) or self.length_weight is not None

    def build_ranking_rules(self, item_count: int) -> FeedRules:
        """Returns the rules for a catalogue of `item_count` items.

        Raises:
            InputError: if `list_length` is not from 1 to `candidate_count`.
        """
        list_length = self.candidate_count if self.list_length is None else self.list_length
        if not 1 <= list_length <= self.candidate_count:
            raise InputError(
                Option("shown"), " must be from 1 to ", Option("top"),
                f", which is {self.candidate_count}; received {list_length}.",
            )  # fmt: skip
        return FeedRules(min(list_length, item_count), self.limits_by_column, self.new_item_share, self.length_weight)


class FeedManifest(StoredModel):
    """The content of `feed.json`.

    Attributes:
        options: the options that determine the lists.
        ranker_directory: the Ranker's model directory; None if there is no Ranker, or it was never exported.
        ranker_layout: the config of the `DatasetLayout` of the Ranker's log; None if there is no Ranker.
        latest_play_time: the time of the Ranker's latest play, if that is a date.
    """

    options: FeedOptions
    ranker_directory: Annotated[str | None, Field(alias="ranker")]
    ranker_layout: Annotated[JsonObject | None, Field(alias="layout")]
    latest_play_time: Annotated[float | None, Field(alias="as_of")]
