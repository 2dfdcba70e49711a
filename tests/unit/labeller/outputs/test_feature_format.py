import pytest

from labeller.outputs.feature_format import Contents, parse_contents, render_contents

OTHER_LINES = ("# +expiry-time=2020-01-01T00:00:00Z", "site/a=b=c", "")
TEXT = """\
# amdgpu-labeller: begin
# +expiry-time=2027-01-15T08:00:00Z
amd.com/gpu.count=8
amd.com/gpu.vram=1=G
# +expiry-time=9999-12-31T23:59:59Z
# amdgpu-labeller: end
# +expiry-time=2020-01-01T00:00:00Z
site/a=b=c

"""
CONTENTS = Contents({"amd.com/gpu.vram": "1=G", "amd.com/gpu.count": "8"}, 1_800_000_000, OTHER_LINES)


@pytest.mark.parametrize(
    ("text", "contents"),
    [
        (TEXT, CONTENTS),
        ("", Contents({}, None, ())),
        ("amd.com/gpu.count=8\n", Contents({"amd.com/gpu.count": "8"}, None, ())),
    ],
)
def test_render_and_parse_round_trip(text, contents):
    assert (parse_contents(text), render_contents(contents)) == (contents, text)


def test_foreign_line_in_block_is_kept_and_malformed_expiry_is_none():
    contents = parse_contents(TEXT.replace("2027-01-15T08:00:00Z", "soon\nsite/rack=r7"))
    assert (contents.expiry, contents.other_lines) == (None, ("site/rack=r7", *OTHER_LINES))
