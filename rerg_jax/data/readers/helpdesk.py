"""Reads a help desk's CSV export: one message a row."""

import collections
import datetime
import math
from collections.abc import Mapping

from absl import logging
from etils import epath

from rerg_jax.data.dialogue import Dialogue
from rerg_jax.data.readers import chat, parsing
from rerg_jax.data.readers.spreadsheet import plain_name, read_rows
from rerg_jax.errors import InputError

_DIALOGUE, _ROLE, _CONTENT, _ORDER, _INTERNAL, _PUBLIC = _SETTINGS = tuple(
    f"data.csv.{name}" for name in ("dialogue", "role", "content", "order", "internal", "public")
)
_FLAGS = dict.fromkeys(("true", "yes", "t", "y", "1"), True) | dict.fromkeys(("false", "no", "f", "n", "0"), False)
_ROLES_SHOWN = 5


def read_dialogues(path: epath.Path, public: bool, settings: Mapping[str, str]) -> list[Dialogue]:
    """`settings` is `data.csv`. Only rows that the user and the assistant wrote to each other are kept."""
    columns = {setting: names for setting in _SETTINGS if (names := _listed(settings[setting.rpartition(".")[2]]))}
    if empty := [setting for setting in (_DIALOGUE, _ROLE, _CONTENT) if setting not in columns]:
        raise InputError(f"{empty[0]} is empty: it must name a column")
    sides = _sides(settings)
    found: dict[str, list[tuple[float, str, dict[str, str]]]] = collections.defaultdict(list)
    left_out: collections.Counter[str] = collections.Counter()
    for place, row in read_rows(path, columns, optional=(_INTERNAL, _PUBLIC)):
        if (side := sides.get(plain_name(row[_ROLE]))) is None:
            left_out[f"the role {row[_ROLE][:40]!r}"] += 1
        elif _flag(row, _INTERNAL, place) is True or _flag(row, _PUBLIC, place) is False:
            left_out["a mark as internal"] += 1
        elif content := parsing.clean_text(row[_CONTENT], place):
            if not (identifier := parsing.clean_name(row[_DIALOGUE], place)):
                raise InputError(f"{place}: the message has no dialogue id")
            position = _position(row[_ORDER], place) if _ORDER in row else 0
            found[identifier].append((position, place, {"role": side, "content": content}))
        else:
            left_out["no text"] += 1
    reasons = ", ".join(f"{count} with {reason}" for reason, count in left_out.most_common(_ROLES_SHOWN))
    if missing := {"user", "assistant"} - {message["role"] for rows in found.values() for _, _, message in rows}:
        if left_out:
            raise InputError(f"{path}: no message has one of data.csv.{min(missing)}_roles; rows left out: {reasons}")
    elif left_out:
        logging.warning("%s: %d rows are left out: %s", path, left_out.total(), reasons)
    dialogues = []
    for identifier, rows in found.items():
        messages = [message for _, _, message in sorted(rows, key=lambda row: row[0])]
        dialogues.append(Dialogue(identifier, chat.parse_messages(messages, rows[0][1], None), public))
    return dialogues


def _listed(names: str) -> list[str]:
    return [name.strip() for name in names.split(",") if name.strip()]


def _sides(settings: Mapping[str, str]) -> dict[str, str]:
    sides: dict[str, str] = {}
    for side in ("user", "assistant"):
        for role in _listed(settings[f"{side}_roles"]):
            if sides.setdefault(plain_name(role), side) != side:
                raise InputError(f"the role {role!r} is in both data.csv.user_roles and data.csv.assistant_roles")
    return sides


def _flag(row: Mapping[str, str], setting: str, place: str) -> bool | None:
    text = row.get(setting, "").lower().removesuffix(".0")
    if text and text not in _FLAGS:
        raise InputError(f"{place}: the column of {setting} has {row[setting][:40]!r}; it takes true or false")
    return _FLAGS.get(text)


def _position(text: str, place: str) -> float:
    """A number, or an ISO time. Other dates are refused, since 01/02 may be either month."""
    try:
        if math.isfinite(number := float(text)):
            return number
    except ValueError:
        pass
    try:
        time = datetime.datetime.fromisoformat(text.removesuffix(" UTC"))
    except ValueError:
        raise InputError(
            f"{place}: the column of {_ORDER} has {text[:40]!r}; it takes numbers, or times such as 2024-01-31 09:30"
        ) from None
    return time.replace(tzinfo=time.tzinfo or datetime.UTC).timestamp()
