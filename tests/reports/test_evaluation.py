from html.parser import HTMLParser

import numpy as np
import pytest
from PIL import Image

from elmhead.model.judged import Judged
from elmhead.model.measures import measures
from elmhead.reports.evaluation import as_text
from elmhead.reports.page import MOST_ROWS, page

AWKWARD = '<script>x</script>"&\x1b[31m\udcff{0}'
SHOWN = '<script>x</script>"&\\x1b[31m\\udcff{0}'


def judged_at_random(task, classes, rows=300):
    random, classes = np.random.default_rng(0), np.array(classes)
    scores, learned = random.random((rows, len(classes))), np.arange(rows) < 7
    if task == "regression":
        return Judged(task, classes, random.random(scores.shape), scores, None, scores - 0.1, scores + 0.1, learned)
    truth = random.choice(classes, rows) if task == "classification" else random.integers(2, size=scores.shape)
    return Judged(task, classes, truth, scores, scores, None, None, learned)


class Parsed(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.sources, self.text = set(), [], ""
        self.feed(text.encode().decode())

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)
        self.sources += [value for name, value in attrs if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data


def test_the_text_is_short_with_many_classes_and_counts_the_learned_rows():
    text = as_text(measures(judged_at_random("classification", [f"{AWKWARD}{n}" for n in range(1000)])))
    assert len(text.splitlines()) < 45 and "learned 7." in text and "leave-one-out" in text
    assert SHOWN in text and text.replace("\n", "").isprintable()


@pytest.mark.parametrize(
    ("task", "shown"),
    [("classification", Image.new("P", (900, 30))), ("multilabel", AWKWARD), ("regression", {AWKWARD: AWKWARD})],
    ids=["pictures", "texts", "cells"],
)
def test_the_page_stands_alone_and_shows_the_most_suspect_row_first_as_text(task, shown):
    judged, asked = judged_at_random(task, [AWKWARD, "b"]), []

    def inputs_of(rows):
        asked.extend(rows.tolist())
        return [(f"{AWKWARD} row {row};", shown) for row in rows]

    parsed = Parsed(page(AWKWARD, judged, inputs_of))
    assert asked == sorted(set(asked)) and len(asked) == 2 * MOST_ROWS and judged.wrong[asked].all()
    assert "svg" in parsed.tags and "script" not in parsed.tags
    assert all(source.startswith("data:image/jpeg") for source in parsed.sources)
    assert parsed.text.split(f"{SHOWN} row ")[1].startswith(f"{judged.suspicion().argmax()};")
    assert "300 rows" in as_text(measures(judged))
