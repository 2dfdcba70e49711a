import logging

from labeller.logs import ErrorLog


def test_error_is_logged_at_start_change_reminder_and_recovery(caplog):
    caplog.set_level(logging.INFO, "labeller")
    error_log = ErrorLog("over")
    for now, error in [(0, None), (1, "a"), (301, "a"), (302, "a"), (303, "b"), (304, None), (305, None)]:
        error_log.update(error, now)
    assert [(record.levelname, record.message) for record in caplog.records] == [
        *[("ERROR", text) for text in "aab"],
        ("INFO", "over"),
    ]
