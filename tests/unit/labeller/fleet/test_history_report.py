import csv
import json

from labeller.fleet.gpu_node import parse_gpu_node
from labeller.fleet.reports.history import build_report
from labeller.labels.definitions import HISTORY_ANNOTATION
from tools.manifests import REPOSITORY
from tools.samples import FIXTURES

VERSION_1 = (FIXTURES / "stored" / "history-v1.json").read_text()


def build_node(text, name="gpu-17"):
    metadata = {"name": name, "labels": {"amd.com/gpu.vram": "1G"}, "annotations": {HISTORY_ANNOTATION: text}}
    return parse_gpu_node({"metadata": metadata, "cells": {"Status": "Ready"}}, cluster=None)


def test_json_has_one_row_for_each_episode_latest_first():
    rows = json.loads(build_report([build_node(VERSION_1), build_node("", "quiet")], "json").text)
    assert [row["code"] for row in rows] == ["gpu-hung", "uncorrectable-errors", "gpu-unreachable"]
    assert rows[0]["last_seen"] is None
    assert rows[1] == {
        "node": "gpu-17",
        "address": "0000:65:00.0",
        "serial_number": "692251001124",
        "part_number": "102-G30211-0C",
        "oam_id": 3,
        "code": "uncorrectable-errors",
        "message": "it has had uncorrectable or deferred errors in umc",
        "first_seen": "2027-01-03T18:13:20Z",
        "last_seen": "2027-01-03T18:20:00Z",
    }


def test_table_is_the_documented_one():
    assert build_report([build_node(VERSION_1)], "table").text in (REPOSITORY / "docs/health.md").read_text()


def test_empty_history_is_an_empty_list_or_only_a_note():
    reports = [build_report([build_node("")], output_format) for output_format in ("json", "table")]
    assert [(report.text, report.note[:10]) for report in reports] == [
        ("[]", "No episode"),
        ("", "No episode"),
    ]


def test_text_of_a_node_stays_text():
    node = build_node(VERSION_1.replace("692251001124", r"=1+1\u001b[2J").replace("gpu-hung", r"a\nb"))
    for output_format in ("table", "csv", "json"):
        assert build_report([node], output_format).text.replace("\n", "").isprintable()
    rows = list(csv.DictReader(build_report([node], "csv").text.splitlines()))
    assert (len(rows), rows[0]["serial_number"]) == (3, r"'=1+1\x1b[2J")


def test_unreadable_or_copied_history_affects_only_its_node():
    report = build_report(
        [build_node("{", "bad"), build_node(VERSION_1, "copy"), build_node(VERSION_1)], "json"
    )
    assert {row["node"] for row in json.loads(report.text)} == {"gpu-17"}
    assert "bad: the history annotation is damaged" in report.note
    assert "copy: the history annotation is another Node's" in report.note
