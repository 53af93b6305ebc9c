"""The HTML renderers escape every text exactly once."""

import pandas as pd

from tfwatchtime._utils import display

HTML_TEXT = "<i>{{ 1 }}"


def test_page_escapes_each_text_once():
    frame = pd.DataFrame({HTML_TEXT: [HTML_TEXT]}, index=[HTML_TEXT])
    html = display.render_page(
        display.render_conclusion([HTML_TEXT]),
        display.render_tables({HTML_TEXT: frame}),
        display.render_key_value_table([(HTML_TEXT, HTML_TEXT)]),
        display.render_footnotes([HTML_TEXT]),
        HTML_TEXT,
    )
    assert html.count("&lt;i&gt;{{ 1 }}") == 9
    assert "<i>" not in html
