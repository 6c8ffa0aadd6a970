"""The fast heading search."""

from itertools import pairwise

from hypothesis import given, settings
from hypothesis import strategies as st

from skillkit.skill.markdown import Heading, find_headings, parse_blocks

LINES = ["# One", "## Two ##", "  ### C# ", "#none", "    # code", "####### seven", "Words.", ""]
LINES += ["```", "```sh", "````", "~~~", "~~~ a`b", "```not a fence```", "    ```", "``` "]


@settings(max_examples=300)
@given(st.lists(st.sampled_from(LINES), max_size=12).map("\n".join))
def test_headings_match_commonmark_parser(text):
    assert find_headings(text) == [
        Heading(token.map[0], int(token.tag[1]), title.content)
        for token, title in pairwise(parse_blocks(text))
        if token.type == "heading_open"
    ]


def test_fence_in_list_hides_only_its_lines():
    text = "1. ```sh\n   # comment\n   ```\n- Item\n  - Inner\n    ```\n    x\n    ```\n# After"
    assert find_headings(text) == [Heading(8, 1, "After")]
