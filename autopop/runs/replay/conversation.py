"""One conversation as it is replayed: who speaks next, what they are sent, and when it ends.

    recorded                           replayed, with the recorded user
    assistant  Welcome!                assistant  Welcome!      A greeting is kept.
    user       Hi                      user       Hi
    user       Where is order 7?                  Where is order 7?      Messages in a row are one turn.
    assistant  calls find(7)           assistant  calls find(7)          The candidate's first answer.
    tool       In Leeds                tool       In Leeds               The same call gets the same result.
    assistant  It is in Leeds.         assistant  Leeds.                 Its second.
    user       Thanks                  user       Thanks
                                       assistant  You are welcome.       Its third.

The state depends only on the row and on the answers so far, so stored answers are enough to resume.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from enum import IntEnum
from itertools import pairwise
from typing import Any

from autopop import limits
from autopop.evaluators.base import CannotScore
from autopop.evaluators.cells import canonical_json, parsed
from autopop.evaluators.llm.base import Json
from autopop.models import Ending
from autopop.runs import scoring
from autopop.runs.replay import formats, users
from autopop.runs.replay.candidate import Candidate
from autopop.text import jsontext
from autopop.traffic.messages import ParsedMessage, tool_call, turn_starts

# A model is asked again after its tool calls. To stop a loop, its turn ends after this many rounds of calls
# for which the recording has no unused result.
MAX_UNMATCHED_ROUNDS = 2


class Speaker(IntEnum):
    """The values are indexes into `Candidate.speakers()`."""

    CANDIDATE = 0
    USER = 1


class Conversation:
    def __init__(self, candidate: Candidate, cells: Mapping[str, Any], *, is_bot: bool) -> None:
        """A bot runs its own tools. Raises MissingInput or CannotScore if the row is not worth a call."""
        found = scoring.inputs_of(candidate, candidate.paths, cells)
        recorded = formats.read_messages(found["messages"], "messages")
        greeting, turns = _greeting_and_turns(recorded)
        if not turns:
            raise scoring.MissingInput("The user says nothing in the input “messages”.")
        self.is_bot, self.metadata = is_bot, parsed(found.get("metadata"))
        self.system = candidate.system_prompt(found, recorded)
        if isinstance(candidate.user, users.SimulatedUser):
            self.user_prompt, self.max_turns = users.prompt_for(recorded), candidate.user.max_turns
            self.recorded_turns = turns[:1]
        elif len(turns) > limits.MAX_REPLAY_TURNS:
            raise CannotScore(
                f"It has {len(turns):,} turns, and AUTOPOP_MAX_REPLAY_TURNS is {limits.MAX_REPLAY_TURNS:,}."
            )
        else:
            self.user_prompt, self.max_turns, self.recorded_turns = "", len(turns), turns
        self.results = _RecordedResults([] if is_bot else recorded)
        self.recorded_size = len(jsontext.encode(found))

        self.transcript: list[Json] = [{"role": "assistant", "content": greeting}] if greeting else []
        self.answers: list[Json] = []  # The candidate's, as `Candidate.ask` gives them.
        self.turn = self.size = self.unmatched_rounds = self.call_count = 0
        self.output, self.is_user_done = "", False
        self.ending: Ending | None = None
        self._start_turn(turns[0])

    def request(self) -> Json:
        """The values for the next speaker's `Candidate.ask`."""
        if self.speaker is Speaker.USER:
            return {"system": self.user_prompt, "history": users.with_roles_swapped(self.transcript)}
        return {"system": self.system, "history": self._history(), "metadata": self.metadata}

    def add(self, answer: Json) -> None:
        """Take the speaker's answer. Raises CannotScore if the conversation can neither go on nor end."""
        self.size += len(jsontext.encode(answer))
        if self.size > limits.MAX_REPLAY_BYTES:
            raise CannotScore(f"It grew past AUTOPOP_MAX_REPLAY_BYTES, which is {limits.MAX_REPLAY_BYTES:,}.")
        if self.speaker is Speaker.USER:
            self._add_from_user(answer["output"])
        else:
            self._add_from_candidate(answer)

    def cells(self) -> Json:
        """What evaluators see as `candidate`, in the same form as a recorded session's cells."""

        def each(name: str) -> list[Any]:
            return [answer[name] for answer in self.answers if answer[name] not in (None, "")]

        context = [message["content"] for message in self.transcript if message["role"] == "tool"]
        for found in each("context"):
            context += found if isinstance(found, list) else [found]
        system = [{"role": "system", "content": self.system}] if self.system else []
        return {
            "output": self.output,
            "tool_calls": [call for calls in each("tool_calls") for call in calls],
            "context": context,
            "messages": system + self.transcript,
            "ending": self.ending.value if self.ending else "",
            "latency_ms": round(sum(each("latency_ms")), 1),
            "tokens": sum(each("tokens")) or None,
        }

    def _start_turn(self, said: str) -> None:
        self.transcript.append({"role": "user", "content": said})
        self.speaker, self.turn, self.unmatched_rounds = Speaker.CANDIDATE, self.turn + 1, 0

    def _end_turn(self) -> None:
        if self.is_user_done:
            self.ending = Ending.USER_DONE
        elif self.turn == self.max_turns:
            self.ending = Ending.MAX_TURNS if self.user_prompt else Ending.RECORDING_ENDED
        elif self.user_prompt:
            self.speaker = Speaker.USER
        else:
            self._start_turn(self.recorded_turns[self.turn])

    def _add_from_user(self, reply: str) -> None:
        said, self.is_user_done = users.read_reply(reply)
        if said:
            self._start_turn(said)
        elif self.is_user_done:
            self._end_turn()
        else:
            raise CannotScore("Its reply was empty.")

    def _add_from_candidate(self, answer: Json) -> None:
        self.answers.append(answer)
        # If the candidate meets the user with silence, an earlier turn's answer must not be scored for it.
        is_silence = self.transcript[-1]["role"] == "user" and not answer["tool_calls"]
        if answer["output"].strip() or is_silence:
            self.output = answer["output"]
        calls = []
        for call in answer["tool_calls"]:
            self.call_count += 1
            arguments = {} if call["arguments"] is None else call["arguments"]
            calls.append(tool_call(formats.call_id(self.call_count), call["name"], arguments))
        details = {"tool_calls": calls, "context": answer["context"]}
        message = {"role": "assistant", "content": answer["output"]}
        self.transcript.append(message | {name: value for name, value in details.items() if value})
        if calls and not self.is_bot:
            self._add_results(calls)
            if self.unmatched_rounds < MAX_UNMATCHED_ROUNDS:
                return
        self._end_turn()

    def _add_results(self, calls: list[Json]) -> None:
        self.unmatched_rounds += not any(map(self.results.has_new, calls))
        self.transcript += [
            {"role": "tool", "tool_call_id": call["id"], "content": self.results.take(call)} for call in calls
        ]

    def _history(self) -> list[Json]:
        """The transcript to send. A bot's tool calls are left out, unless its answer had no text."""
        messages = (
            ParsedMessage(
                each["role"],
                each["content"],
                tool_calls=[] if self.is_bot and each["content"].strip() else each.get("tool_calls", []),
                tool_call_id=each.get("tool_call_id", ""),
            )
            for each in self.transcript
        )
        return formats.for_openai(list(messages))


class _RecordedResults:
    """Answers a tool call as the recording answered one with the same name and arguments.

    If the recording has that call several times, its results are given in order, and the last is repeated.
    """

    def __init__(self, recorded: list[ParsedMessage]) -> None:
        self._results: dict[bytes, list[str]] = defaultdict(list)
        self._taken: Counter[bytes] = Counter()
        keys: dict[str, bytes] = {}
        for message in formats.for_openai(recorded):
            keys |= {call["id"]: self._key(call) for call in message.get("tool_calls", ())}
            if message["role"] == "tool":
                self._results[keys[message["tool_call_id"]]].append(message["content"])

    def has_new(self, call: Json) -> bool:
        key = self._key(call)
        return self._taken[key] < len(self._results[key])

    def take(self, call: Json) -> str:
        key = self._key(call)
        self._taken[key] += 1
        given = self._results[key][: self._taken[key]]
        return given[-1] if given else formats.NO_RESULT

    @staticmethod
    def _key(call: Json) -> bytes:
        return canonical_json([call["function"]["name"], parsed(call["function"]["arguments"]) or {}])


def _greeting_and_turns(recorded: list[ParsedMessage]) -> tuple[str, list[str]]:
    """What the assistant says before the user has spoken, and what the user says in each turn."""
    # A user's message with no text, such as one that only carries a tool's result, starts no turn.
    spoken = [each for each in recorded if each.role != "user" or each.content.strip()]
    starts = [*turn_starts(each.role for each in spoken), len(spoken)]
    turns = [_joined(spoken[start:end], "user") for start, end in pairwise(starts)]
    return _joined(spoken[: starts[0]], "assistant"), turns


def _joined(messages: Iterable[ParsedMessage], role: str) -> str:
    return "\n\n".join(each.content for each in messages if each.role == role and each.content.strip())
