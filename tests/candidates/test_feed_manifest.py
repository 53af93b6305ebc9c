import json

import numpy as np
import pytest

import tfwatchtime as wt
from tests.support import FIXTURES
from tfwatchtime.candidates.feed.manifest import FeedManifest, FeedOptions


def test_a_stored_manifest_is_written_back_unchanged():
    text = (FIXTURES / "format3/keras3/deployment/feed/2/assets.extra/feed.json").read_text()
    assert json.dumps(FeedManifest.from_stored(json.loads(text)).to_stored()) == text


def test_options_that_an_earlier_release_lacks_get_defaults():
    options = FeedOptions.from_stored({"top": 12})
    assert options.candidate_count == 12
    assert options.deleted_item_ids == []


def test_options_accept_numpy_numbers():
    options = FeedOptions.from_keywords(top=np.int64(12), new_share=np.float32(0.5))
    assert (options.candidate_count, options.new_item_share) == (12, 0.5)


def test_error_names_the_keyword_with_a_wrong_type():
    with pytest.raises(wt.InputError, match=r"shown= is invalid .* received 2\.5"):
        FeedOptions.from_keywords(shown=2.5)
