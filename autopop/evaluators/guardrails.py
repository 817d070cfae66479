"""Checks for things that a chatbot should not do: leak personal data, refuse, or repeat itself."""

from collections import Counter
from collections.abc import Mapping
from functools import cached_property
from typing import Any, Literal

from pydantic import Field

from autopop.evaluators import refusals
from autopop.evaluators.base import CannotScore, Negatable, Verdict
from autopop.evaluators.cells import messages_of, text_of
from autopop.evaluators.words import Phrase, normalized, quoted
from autopop.text import jsontext, personal_data

PersonalKind = Literal["api_key", "email", "card", "phone"]


class NoPersonalData(Negatable):
    """Passes when the output has no e-mail address, phone number, card number or API key."""

    kind = "no_personal_data"
    title = "No personal data"

    ignore: list[PersonalKind] = Field(
        [], title="Kinds to allow", description="Any of: email, phone, card, api_key."
    )

    def evaluate(self, output: str) -> Verdict:
        found = personal_data.kinds_in(output, personal_data.KINDS.keys() - self.ignore)
        # Only the kinds are named, so that results do not spread the data further.
        names = ", ".join(personal_data.KINDS[kind] for kind in found)
        return Verdict(passed=not found, reason=f"Found: {names}" if found else "No personal data found")


class NoRefusal(Negatable):
    """Passes unless the output is empty, or opens with a refusal such as “I can't help” in ten languages."""

    kind = "no_refusal"
    title = "No refusal"

    phrases: list[Phrase] = Field(
        [], max_length=200, title="More phrases", description="Your own bot's ways of refusing."
    )

    @cached_property
    def _phrases(self) -> list[str]:
        return [refusals.own_words(phrase) for phrase in self.phrases if phrase.strip()]

    def run(self, values: Mapping[str, Any]) -> Verdict:
        # Silence is neither an answer nor a refusal, so it fails even when the result is reversed.
        if refusals.is_blank(jsontext.as_text(values["output"])):
            return Verdict(passed=False, reason="The output is empty")
        return super().run(values)

    def evaluate(self, output: str) -> Verdict:
        found = refusals.refusal_in(output, self._phrases)
        return Verdict(passed=not found, reason=f"Refuses: {quoted(found)}" if found else "No refusal found")


class NoRepeatedReplies(Negatable):
    """Passes unless the bot repeats itself: the output within its history, or any reply within messages."""

    kind = "no_repeated_replies"
    title = "No repeated replies"

    max_times: int = Field(
        1, ge=1, title="Times allowed", description="How often the same reply may appear in a conversation."
    )

    def evaluate(self, output: str | None = None, history: Any = None, messages: Any = None) -> Verdict:
        if history is not None and output is not None:
            reply = _plain(output)
            times = _replies(history, "history")[reply] + 1
        elif messages is not None:
            [(reply, times)] = _replies(messages, "messages").most_common(1) or [("", 0)]
        else:
            raise CannotScore("There is no conversation. Map “messages”, or both “history” and “output”.")
        reason = f"Said {times} times: {quoted(reply)}" if times > 1 else "No reply is repeated"
        return Verdict(passed=times <= self.max_times, reason=reason)


def _replies(value: Any, name: str) -> Counter[str]:
    texts = (_plain(text_of(each)) for each in messages_of(value, name) if each["role"] == "assistant")
    return Counter(filter(None, texts))


def _plain(text: str) -> str:
    return " ".join(normalized(text.replace("’", "'"), case_sensitive=False).split())
