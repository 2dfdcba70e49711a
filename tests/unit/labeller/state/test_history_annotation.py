"""The history annotation: a stored format, with a size limit, read from text that can't be trusted."""

import json

import pytest

from labeller.state.annotation import UnreadableAnnotationError
from labeller.state.history import Episode, GpuHistory, History
from labeller.state.history_annotation import (
    MAX_LENGTH,
    decode_history,
    encode_history,
    parse_acknowledgement,
)
from tools.samples import FIXTURES

# Never regenerate it: it is what Nodes hold.
VERSION_1 = (FIXTURES / "stored" / "history-v1.json").read_text()
MESSAGE = "it has had uncorrectable or deferred errors in umc"
IDS = {"device_id": "74a1", "serial_number": "692251001124", "unique_id": "a5000000c1d2e3f4"}
EVERYTHING = History(
    version=1,
    node="gpu-17",
    gpus=[
        GpuHistory(
            address="0000:65:00.0",
            **IDS,
            part_number="102-G30211-0C",
            oam_id=3,
            episodes=[
                Episode(
                    code="uncorrectable-errors", message=MESSAGE, first_seen=1799000000, last_seen=1799000400
                ),
                Episode(code="gpu-hung", message="its firmware doesn't respond", first_seen=1799500000),
            ],
        ),
        GpuHistory(
            address="0000:05:00.0",
            episodes=[Episode(code="gpu-unreachable", first_seen=1798000000, last_seen=1798000060)],
        ),
    ],
    acknowledged=1799100000,
    acknowledged_until=1799099990,
)


def build_gpu_history(address, times):
    episodes = [
        Episode(code="uncorrectable-errors", message=MESSAGE, first_seen=time, last_seen=time)
        for time in times
    ]
    return GpuHistory(address=address, **IDS, part_number="102-G30211-0C", episodes=episodes)


def test_version_1_opens_whole_and_is_what_is_written():
    assert decode_history(VERSION_1) == EVERYTHING
    assert json.loads(encode_history(EVERYTHING)) == json.loads(VERSION_1)
    assert decode_history(VERSION_1.replace('"code"', '"colour":"red","code"')) == EVERYTHING


def test_three_episodes_of_a_whole_hive_fit():
    times = range(1799000000, 1799000003)
    history = History(version=1, gpus=[build_gpu_history(f"0000:{bus}5:00.0", times) for bus in range(8)])
    assert decode_history(encode_history(history)) == history


def test_oldest_episodes_are_left_out_but_not_those_of_a_recurring_fault():
    others = [build_gpu_history(f"other-{time}", [time]) for time in range(100, 200)]
    text = encode_history(History(version=1, gpus=[build_gpu_history("recurring", [1, 2, 3]), *others]))
    first, *kept = decode_history(text).gpus
    assert (MAX_LENGTH - 400 < len(text) <= MAX_LENGTH, len(first.episodes), kept) == (
        True,
        3,
        others[-len(kept) :],
    )


def test_long_text_of_a_device_cannot_exceed_the_limit():
    gpu = build_gpu_history("a", [1]).copy_with(serial_number="é" * 4000)
    assert len(encode_history(History(version=1, gpus=[gpu])).encode()) <= MAX_LENGTH


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("[" * 7000, "damaged"),
        (VERSION_1.replace("1799000000", "9" * 30), "damaged"),
        (VERSION_1.replace("1799000000", "-1"), "damaged"),
        ('{"version":2}', "from a newer labeller"),
        (" " * 8001, "longer than 8,000"),
    ],
)
def test_unreadable_history_is_refused(text, reason):
    with pytest.raises(UnreadableAnnotationError, match=reason):
        decode_history(text)


@pytest.mark.parametrize(
    "text",
    [
        "2027-01-07T00:00:00Z",
        "2027-01-07T01:00:00+01:00\n",
        " 2027-01-07 00:00:00.5",
        "2027-01-07",
        "1799280000",
    ],
)
def test_acknowledgement_as_people_type_it(text):
    assert parse_acknowledgement(text) == 1799280000


@pytest.mark.parametrize("text", ["true", "07/01/2027", "1", "20270131", "9999-12-31"])
def test_acknowledgement_that_is_no_time_is_refused(text):
    with pytest.raises(ValueError, match=r"validation error|out of range"):
        parse_acknowledgement(text)
