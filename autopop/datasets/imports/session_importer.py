"""A file's lines as sessions. A line holds a whole conversation, or else one message or turn of it."""

import re
from collections import Counter
from collections.abc import Sequence
from datetime import datetime
from typing import Any

import msgspec
import pydantic
from msgspec.structs import replace

from autopop.datasets.imports import known_sessions, meanings
from autopop.datasets.imports.base import BadLine, ImportOptions, LineGroup, PreparedLine
from autopop.datasets.imports.known_sessions import ImportedSession
from autopop.datasets.imports.meanings import METADATA, plain, read_time
from autopop.errors import from_pydantic
from autopop.models import Import, Session, Source
from autopop.text import jsontext
from autopop.text.hashing import identity_of
from autopop.traffic.chat import SessionUpdate
from autopop.traffic.formats import UnreadableMessage, looks_like_messages, read_messages
from autopop.traffic.messages import ParsedMessage
from autopop.traffic.store import store

MESSAGES = "messages"
_REPLIES = ("response", "output", "completion", "outputs", "answer")


class SessionPart(msgspec.Struct, omit_defaults=True):
    """What one line says."""

    id: str
    messages: list[ParsedMessage]
    system: list[ParsedMessage]
    user: str | None
    tags: list[str]
    metadata: dict[str, Any]
    time: datetime | None
    order: float | None
    of_answer: dict[str, Any] = {}

    @property
    def speaker(self) -> str | None:
        """The user column may name the bot on its own lines, so only a user's message says who that is."""
        return self.user if any(message.role == "user" for message in self.messages) else None


_decode = msgspec.json.Decoder(SessionPart).decode


class SessionImporter:
    def __init__(self, job: Import, options: ImportOptions) -> None:
        self.job, self.options = job, options

    def columns(self, value: Any) -> dict[str, Any]:
        if isinstance(value, list):
            return {MESSAGES: value}
        columns: dict[str, Any] = {}
        for name, held in value.items():
            # A logged request keeps its messages, and its system prompt, one level down.
            if isinstance(held, dict) and any(map(_holds_messages, held.values())):
                columns |= {f"{name}.{key}" if key in value else key: each for key, each in held.items()}
            else:
                columns[name] = held
        return columns

    def mapping(self, names: Sequence[str]) -> dict[str, str | None]:
        given = {name: self.options.mapping[name] for name in names if name in self.options.mapping}
        others = tuple(name for name in names if name not in given)
        guessed = meanings.guess(others, frozenset(filter(None, given.values())))
        return {name: given[name] if name in given else guessed[name] for name in names}

    def ids_of(self, value: Any) -> dict[str, str]:
        """The `session` and `user` that a line names, even if it is bad."""
        columns = self.columns(value) if isinstance(value, dict) else {}
        return {
            meaning: jsontext.as_text(columns[name]).strip()
            for name, meaning in self.mapping(list(columns)).items()
            if meaning and meaning in ("session", "user")
        }

    def message_lists(self, columns: dict[str, Any]) -> list[str]:
        """The columns that hold the conversation: a history, and perhaps the reply to it."""
        mapping = self.options.mapping
        if chosen := [name for name in columns if mapping.get(name) == MESSAGES]:
            return chosen
        found = [name for name, value in columns.items() if name not in mapping and _holds_messages(value)]
        if found and {"role", "content"} <= {*self.mapping(list(columns)).values()}:
            found = [name for name in found if self.mapping(list(columns))[name] != "content"]
        histories = [name for name in found if plain(name) not in _REPLIES]
        histories.sort(key=lambda name: plain(name) != MESSAGES)
        return histories[:1] + [name for name in found if name not in histories][:1]

    def prepare(self, value: Any) -> PreparedLine:
        columns = self.columns(value)
        lists = self.message_lists(columns)
        fields: dict[str, Any] = {}
        metadata: dict[str, Any] = {}
        of_answer: dict[str, Any] = {}
        for name, meaning in self.mapping([name for name in columns if name not in lists]).items():
            held = columns[name]
            if not meaning or held is None or held == "":
                continue
            if meaning == "metadata" and isinstance(inner := _unpacked(held), dict):
                metadata |= inner
            elif meaning == "metadata" or _is_misplaced(meaning, held, has_lists=bool(lists)):
                metadata[name] = held
            elif meaning in meanings.OF_ANSWER:
                metadata[name], of_answer[meaning] = held, _unpacked(held)
            elif meaning in meanings.LABELS:
                fields[meaning] = held
            else:
                metadata[meaning.removeprefix(METADATA)] = held
        try:
            piece = self._piece(fields, metadata, [_unpacked(columns[name]) for name in lists])
        except UnreadableMessage as error:
            raise BadLine(str(error)) from None
        except pydantic.ValidationError as error:
            field, problems = next(iter(from_pydantic(error, prefix="session").message_dict.items()))
            raise BadLine(f"{field}: {problems[0]}.") from None
        piece.of_answer = of_answer
        if piece.id:
            return PreparedLine(("part" if not lists else "id", piece.id), jsontext.encode(piece), not lists)
        if "role" in fields and not lists:
            raise BadLine("This message has no session id. Give it one, or say which column holds it.")
        return PreparedLine(("content", identity_of(_content(piece)).hex), jsontext.encode(piece))

    def _piece(self, fields: dict[str, Any], metadata: dict[str, Any], lists: list[Any]) -> SessionPart:
        messages = [said for each in lists for said in read_messages(each)] if lists else _spoken(fields)
        if lists and "output" in fields:
            if messages and messages[-1].role != "assistant":
                messages += _spoken({"output": fields["output"]})
            else:
                metadata["output"] = fields["output"]
        if not messages:
            raise BadLine(
                "No messages were found. A line needs a list of messages, a role and its content, "
                "or an input and an output. Say which columns hold them."
            )
        time = read_time(fields["time"], dates=self.options.dates) if "time" in fields else None
        for said in messages:
            said.created_at = said.created_at or (None if lists else time)
            said.as_record()  # refuses one that is too large
        session_id = jsontext.as_text(fields.get("session", "")).strip()
        user = jsontext.as_text(fields.get("user", "")).strip() or None
        tags = _tags(fields.get("tags", []))
        SessionUpdate(id=session_id or "-", user=user, tags=tags)
        system = (
            read_messages([{"role": "system", "content": fields["system"]}]) if "system" in fields else []
        )
        order = re.fullmatch(r"\s*(\d{1,15})(\.0+)?\s*", str(fields.get("order", "")))
        return SessionPart(
            session_id, messages, system, user, tags, metadata, time, order and float(order[1])
        )

    def store(self, units: Sequence[LineGroup]) -> Counter[str]:
        apart_as = f"{self.job.file_name}/{self.job.size}" if self.options.keep_apart else ""
        # Conversations with one id go in separate rounds, so that each is compared with those before it.
        rounds: dict[int, list[ImportedSession]] = {}
        seen: Counter[str] = Counter()
        for unit in units:
            for pieces in _split([_decode(part) for part in unit.parts]):
                conversation = _conversation(pieces, rank=unit.rank, apart_as=apart_as)
                rounds.setdefault(seen[conversation.update.id], []).append(conversation)
                seen[conversation.update.id] += 1
        source = Source.objects.get(pk=self.job.target.pk)
        counts: Counter[str] = Counter()
        sessions: set[tuple[str, str]] = set()
        for conversations in rounds.values():
            ids = known_sessions.choose_ids(source, conversations)
            before = _revisions(source, ids)
            pairs = list(zip(ids, conversations, strict=True))
            store(
                source_id=source.pk,
                updates=[each.update.model_copy(update={"id": name}) for name, each in pairs],
                began_by=self.job.created_at,
            )
            after = _revisions(source, ids)
            for name, each in pairs:
                if name not in after or after[name] == before.get(name):
                    counts["duplicates" if name in after else "erased"] += 1
                    continue
                sessions.add(("imported", name))
                if name in before and after[name].messages_revision != before[name].messages_revision:
                    sessions.add(("joined", name))
                elif name not in before and name != each.update.id:
                    sessions.add(("kept_apart", name))
        return counts + Counter(outcome for outcome, _ in sessions)


def _revisions(source: Source, ids: Sequence[str]) -> dict[str, Any]:
    found = Session.objects.filter(external_id__among=ids, source_id__unindexed=source.pk)
    return {
        each.external_id: each
        for each in found.values_list("external_id", "revision", "messages_revision", named=True)
    }


def _unpacked(value: Any) -> Any:
    """A table's cell may hold JSON."""
    return jsontext.parse_if_json(value) if isinstance(value, str) and value[:1] in "[{" else value


def _holds_messages(value: Any) -> bool:
    return isinstance(found := _unpacked(value), list) and looks_like_messages(found)


def _is_misplaced(meaning: str, value: Any, *, has_lists: bool) -> bool:
    is_label = meaning in ("session", "user", "time")
    return (has_lists and meaning in meanings.OF_PARTS) or (is_label and isinstance(value, dict | list))


def _spoken(fields: dict[str, Any]) -> list[ParsedMessage]:
    if "role" in fields and fields.keys() & {"content", "tool_calls"}:
        sent = [{"role": str(fields["role"]).strip().lower(), "content": fields.get("content", "")}]
        if "tool_call_id" in fields:
            sent[0]["tool_call_id"] = fields["tool_call_id"]
    else:
        roles = {"input": "user", "output": "assistant"}
        sent = [{"role": role, "content": fields[name]} for name, role in roles.items() if name in fields]
    if sent and "tool_calls" in fields:
        sent[-1]["tool_calls"] = _unpacked(fields["tool_calls"])
    return read_messages(sent) if sent else []


def _tags(value: Any) -> list[str]:
    found = _unpacked(value)
    tags = found if isinstance(found, list) else re.split(r"[,;|]", jsontext.as_text(found))
    return [text for tag in tags if (text := jsontext.as_text(tag).strip())]


def _content(piece: SessionPart) -> bytes:
    """What a line with no id is known by. Usage is left out, so that a new price makes no new session."""

    def without_usage(message: ParsedMessage) -> ParsedMessage:
        tokens = message.tokens if message.input_tokens is message.output_tokens is None else None
        return replace(message, tokens=tokens, input_tokens=None, output_tokens=None, cost=None)

    return jsontext.encode_sorted(
        replace(piece, messages=[*map(without_usage, piece.messages)], of_answer={})
    )


def _add_to_answer(piece: SessionPart) -> None:
    """Fill the gaps in the line's answer. With several answers, nothing says which one the columns are of."""
    answers = [message for message in piece.messages if message.role == "assistant"]
    if not piece.of_answer or len(answers) != 1:
        return
    [answer] = answers
    names = [name for name in meanings.OF_ANSWER if name != "usage"]
    own = {name: value for name in names if (value := getattr(answer, name)) not in (None, "")}
    time = answer.created_at or piece.time
    [filled] = read_messages({"role": "assistant", "content": "", "created_at": time} | piece.of_answer | own)
    for name in names:
        setattr(answer, name, getattr(filled, name))


def _split(pieces: list[SessionPart]) -> list[list[SessionPart]]:
    """The conversations among lines with one id. Another user has their own, and so has a new first turn."""
    speakers = dict.fromkeys(filter(None, (piece.speaker for piece in pieces)))
    by_user: dict[str | None, list[SessionPart]] = {}
    user = next(iter(speakers), None)
    for piece in pieces:
        user = piece.user if piece.user in speakers else user
        by_user.setdefault(user, []).append(piece)
    return [part for theirs in by_user.values() for part in _split_at_new_starts(theirs)]


def _split_at_new_starts(pieces: list[SessionPart]) -> list[list[SessionPart]]:
    if any(piece.order is None for piece in pieces):
        return [pieces]
    first = min(pieces, key=lambda piece: piece.order or 0)
    parts: list[list[SessionPart]] = [[]]
    roles: set[str] = set()  # of the messages since the last start
    for piece in pieces:
        is_start = (piece.order, piece.messages[0].role) == (first.order, first.messages[0].role)
        if is_start and roles >= {"user", "assistant"}:
            parts.append([])
            roles.clear()
        if is_start or roles:
            roles.update(message.role for message in piece.messages)
        parts[-1].append(piece)
    return parts


def _conversation(pieces: list[SessionPart], *, rank: int, apart_as: str) -> ImportedSession:
    update = _joined(pieces, rank=rank)
    dialogue = [message for piece in pieces for message in piece.messages if message.role != "system"]
    return ImportedSession(
        update,
        digests=[message.digest for message in dialogue],
        names={piece.user for piece in pieces if piece.user},
        opens_with_user=bool(dialogue) and dialogue[0].role == "user",
        first_number=min((piece.order for piece in pieces if piece.order is not None), default=None),
        apart_as=apart_as,
        is_repeat=bool(rank),
    )


def _joined(pieces: list[SessionPart], *, rank: int) -> SessionUpdate:
    """The session that these lines make up, in their order, else in that of their times, else the file's."""
    times = [piece.time for piece in pieces if piece.time]
    if len(times) == len(pieces):
        pieces.sort(key=lambda piece: piece.time or 0)
    if all(piece.order is not None for piece in pieces):
        pieces.sort(key=lambda piece: piece.order or 0)
    first = pieces[0]
    session_id = first.id or f"file-{identity_of(_content(first), rank).hex[:20]}"
    # What differs from line to line is about the message, and the rest is about the session.
    metadata = {name: value for piece in pieces for name, value in piece.metadata.items()}
    varying = {name for piece in pieces for name, value in piece.metadata.items() if value != metadata[name]}
    messages: list[ParsedMessage] = []
    system: list[ParsedMessage] = []
    for piece in pieces:
        _add_to_answer(piece)
        if own := {name: value for name, value in piece.metadata.items() if name in varying}:
            piece.messages[-1].metadata = own
        if piece.system and piece.system != system and piece.messages[0].role != "system":
            messages += (system := piece.system)
        messages += piece.messages
    return SessionUpdate.model_construct(
        id=session_id,
        messages=messages,  # type: ignore[arg-type]
        user=next(
            filter(None, [*(piece.speaker for piece in pieces), *(piece.user for piece in pieces)]), None
        ),
        tags=list(dict.fromkeys(tag for piece in pieces for tag in piece.tags)),
        metadata={name: value for name, value in metadata.items() if name not in varying},
        started_at=min(times, default=None),
        ended=True,
    )
