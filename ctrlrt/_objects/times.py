"""Timestamps, written as Kubernetes writes them. One without a time zone is taken as UTC."""

from datetime import UTC, datetime
from typing import Annotated

from pydantic import PlainSerializer


def _rfc3339(moment: datetime, timespec: str) -> str:
    if moment.tzinfo is not None:
        moment = moment.astimezone(UTC).replace(tzinfo=None)
    return f"{moment.isoformat(timespec=timespec)}Z"


def format_time(moment: datetime) -> str:
    return _rfc3339(moment, "seconds")


def format_micro_time(moment: datetime) -> str:
    # The server refuses any other number of digits, even for a whole second.
    return _rfc3339(moment, "microseconds")


Time = Annotated[datetime, PlainSerializer(format_time, when_used="json-unless-none")]
MicroTime = Annotated[datetime, PlainSerializer(format_micro_time, when_used="json-unless-none")]
