import json
from datetime import UTC, datetime

import pytest

from gateway.failures.classify import classify_reply

NOW = datetime(2026, 3, 7, 18, 0, tzinfo=UTC)
EPOCH = int(NOW.timestamp())
HOUR = 3600


def limited(message="", headers=None, now=NOW, **fields):
    body = json.dumps({"error": {"message": message, **fields}}).encode()
    return classify_reply(429, headers or {}, body, now)


@pytest.mark.parametrize(
    ("headers", "delay"),
    [
        ({"Retry-After": "7"}, 7),
        ({"retry-after": "0"}, 0),
        ({"retry-after": "2", "retry-after-ms": "1500"}, 1.5),
        ({"retry-after": "Sat, 07 Mar 2026 18:05:00 GMT"}, 300),
        ({"retry-after": "Sat, 07 Mar 2026 17:00:00 GMT"}, None),
        ({"x-ratelimit-reset": str(EPOCH + 40)}, 40),
        ({"x-ratelimit-reset": str((EPOCH + 40) * 1000)}, 40),
        ({"ratelimit-reset": "12"}, 12),
        ({"retry-after": "soon", "x-ratelimit-reset-tokens": "1m30.5s"}, 90.5),
        (
            {
                "anthropic-ratelimit-requests-remaining": "41",
                "anthropic-ratelimit-requests-reset": "2026-03-07T18:00:01Z",
                "anthropic-ratelimit-input-tokens-remaining": "0",
                "anthropic-ratelimit-input-tokens-reset": "2026-03-07T18:00:25Z",
            },
            25,
        ),
        ({"x-ratelimit-remaining-requests": "900", "x-ratelimit-reset-requests": "5h"}, None),
        *(({"retry-after": v}, None) for v in ["-1", "nan", "inf", "1e99", "9" * 400, "99999999"]),
    ],
)
def test_a_delay_in_headers(headers, delay):
    assert limited(headers=headers).retry_after_s == delay


@pytest.mark.parametrize(
    ("message", "delay"),
    [
        ("Please try again in 250ms.", 0.25),
        ("Please try again in 9m38.5s. Need more?", 578.5),
        ("Please retry after 6 seconds.", 6),
        ("Please wait 44 seconds before retrying.", 44),
        ("Your quota will reset after 1h2m3s.", 3723),
        ("Try again in 2 days, 3 hours and 5 minutes", 2 * 86400 + 3 * HOUR + 300),
        ("You will regain access on 2026-03-08 at 00:00 UTC.", 6 * HOUR),
        ("Limit resets at 2026-03-07T20:00:00+01:00", HOUR),
        ("At most 5 requests in 60 seconds", None),
        ("Try again in 3 months", None),
        ("Resets at 2026-13-45 99:00", None),
    ],
)
def test_a_delay_in_the_message(message, delay):
    assert limited(message).retry_after_s == delay


def test_z_ai_tells_the_time_in_beijing():
    failure = limited("Your limit will reset at 2026-03-08 04:00:00", code="1308")
    assert failure.resets_in_s == 2 * HOUR


def test_reset_headers_say_nothing_about_a_server_error():
    assert classify_reply(500, {"x-ratelimit-reset-tokens": "6s"}, b"", NOW).retry_after_s is None


def test_a_daily_cap_lasts_until_its_stated_reset_or_midnight():
    assert limited("Daily limit reached").resets_in_s == 6 * HOUR
    assert limited("Daily limit reached. Try again in 5m").resets_in_s == 300
    headers = {"X-RateLimit-Remaining": "0", "X-RateLimit-Reset": str((EPOCH + 90) * 1000)}
    assert limited("Daily limit reached", metadata={"headers": headers}).resets_in_s == 90


def test_geminis_day_ends_at_pacific_midnight_even_when_the_clocks_change():
    details = [{"violations": [{"quotaId": "RequestsPerDayPerProject"}]}, {"retryDelay": "9s"}]
    failure = limited(details=details, now=datetime(2026, 3, 8, 9, 0, tzinfo=UTC))
    assert (failure.retry_after_s, failure.resets_in_s) == (9, 22 * HOUR)
