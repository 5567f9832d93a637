"""The time that histories and reports carry."""

from datetime import datetime, timezone


def now() -> str:
    return datetime.now(timezone.utc).strftime("%Y-%m-%dT%H:%M:%SZ")


def in_words(time: str) -> str:
    return f"{time[:10]} {time[11:16]} UTC"
