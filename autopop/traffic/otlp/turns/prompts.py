"""Chooses which of a trace's prompts the end user wrote. The others are steps on the way to an answer.

Take a trace of three model calls, side by side:

    call   asked                                          answered
      1    "Classify: refund please"                      "billing"
      2    "refund please"                                "Your refund is on its way."
      3    "Is this safe? Your refund is on its way."     "safe"

The result is one turn: "refund please", answered "Your refund is on its way.". Call 3 quotes an earlier
answer and replies briefly, so it is a check, which leaves call 2 as the last that answers. Call 1 has another
question, which is not in call 2's history, so it is a step. If a span around the three had a user message,
that span would be chosen and nothing would be compared.
"""

from collections.abc import Sequence

from autopop.traffic.messages import ParsedMessage
from autopop.traffic.otlp.spans import ParsedSpan
from autopop.traffic.otlp.turns.span_tree import SpanTree

Messages = list[ParsedMessage]

# Only this many of the last prompts are compared with each other, so that a long trace stays cheap.
MAX_COMPARED = 30
# A shorter answer is taken to be a router's category, so a later call that quotes it is not a check.
MIN_ANSWER_LENGTH = 20
# A shorter answer can be inside another text by chance.
MIN_QUOTE_LENGTH = 40


class Prompt:
    """A span, with its input split into a system prompt, a history, a question and a tail."""

    __slots__ = ("answer", "history", "question", "span", "system", "tail")

    def __init__(self, span: ParsedSpan) -> None:
        self.span = span
        # The tail is what follows the question: the tool calls and results of this turn so far.
        self.history, self.question, self.tail = _split_at_question(span.inputs)
        count = len(span.inputs) - len(self.history) - len(self.question) - len(self.tail)
        self.system = span.inputs[:count]
        if count and any(message.role != "system" for message in self.system):
            self.system = [message for message in span.inputs if message.role == "system"]
        self.answer = _answer_in(span)

    @property
    def text(self) -> str:
        return self.question[-1].content if self.question else ""

    def has_same_question(self, other: "Prompt") -> bool:
        return self.text == other.text

    def has_in_history(self, other: "Prompt") -> bool:
        """Whether the other's question is in this one's history."""
        text = other.text
        return any(message.role == "user" and message.content == text for message in reversed(self.history))

    def directly_follows(self, other: "Prompt") -> bool:
        """Whether its history ends with the other's answer. Even with the same question, it is a new turn."""
        return bool(self.history and other.answer and self.history[-1].digest == other.answer.digest)

    def quotes(self, other: "Prompt") -> bool:
        quoted = [other.text, other.answer.content if other.answer else ""]
        return not self.has_same_question(other) and any(text and text in self.text for text in quoted)

    def skip_pasted_steps(self, earlier: Sequence["Prompt"]) -> None:
        """Some agents paste a step's answer into the chat, and add a user message of their own after it.

        The user's real question is then the last one before the pasted answer.
        """
        if not self.history:
            return
        answers = (step.answer for step in earlier if step.answer and not self.has_in_history(step))
        steps = [text for answer in answers if len(text := answer.content.strip()) >= MIN_QUOTE_LENGTH]
        for index, message in enumerate(self.history if steps else ()):
            content = message.content
            if message.role == "assistant" and any(t in content and t != content.strip() for t in steps):
                history, question, tail = _split_at_question(self.history[:index])
                if question:
                    self.tail = [*tail, *self.history[index:], *self.question, *self.tail]
                    self.history, self.question = history, question
                return


def _split_at_question(messages: Messages) -> tuple[Messages, Messages, Messages]:
    """The history, the last run of user messages, and what follows it. System messages are left out."""
    dialogue = [message for message in messages if message.role != "system"]
    end = len(dialogue)
    for message in reversed(dialogue):
        if message.role == "user":
            break
        end -= 1
    start = end
    while start and dialogue[start - 1].role == "user":
        start -= 1
    return dialogue[:start], dialogue[start:end], dialogue[end:]


def is_answer(message: ParsedMessage) -> bool:
    return message.role == "assistant" and message.size > 0 and not message.tool_calls


def _answer_in(span: ParsedSpan) -> ParsedMessage | None:
    for message in reversed(span.outputs):
        if is_answer(message):
            return message
        if span.is_resume:
            return None  # a resumed run's output repeats what it said before the pause
    return None


def prompts_by_turn(tree: SpanTree, prompts: Sequence[Prompt]) -> list[list[Prompt]]:
    """For each turn of the trace, the outermost spans that were given the user's message, last first."""
    asked = [
        prompt for prompt in prompts if prompt.question and prompt.span.kind not in ("tool", "retriever")
    ]
    if len(asked) > 1:
        unguarded = [prompt for prompt in asked if not tree.is_inside(prompt.span, "guardrail")]
        asked = [prompt for prompt in unguarded if not tree.is_inside(prompt.span, "tool")] or unguarded
        asked = _outermost(tree, asked)
    elif asked and tree.is_inside(asked[0].span, "guardrail"):
        return []
    if any(prompt.span.is_turn for prompt in prompts):
        return _marked_turns(tree, prompts, asked)
    if len(asked) <= 1:
        return [asked] if asked else []

    recent = asked[-MAX_COMPARED:]
    for index, prompt in enumerate(recent):
        prompt.skip_pasted_steps(recent[:index])
    main = last_answering(asked)
    turns = [[main]]
    for prompt in reversed(asked[: asked.index(main)]):
        later = turns[-1][0]
        if later.has_same_question(prompt) and not later.directly_follows(prompt):
            turns[-1].append(prompt)
        elif later.has_in_history(prompt) or _is_same_bot(prompt, later):
            turns.append([prompt])
    if len(turns) == 1:
        # The main prompt may be a template around the user's words. Another step may have had them alone.
        bare = [prompt for prompt in recent if prompt.text and prompt.text in main.text]
        main.question = min(bare, key=lambda prompt: len(prompt.text), default=main).question
    return turns[::-1]


def last_answering(prompts: Sequence[Prompt]) -> Prompt:
    """The last prompt that answers the user, and does not just check or title an earlier answer."""
    recent = prompts[-MAX_COMPARED:]
    for index in range(len(recent) - 1, 0, -1):
        if not any(_checks_answer_of(recent[index], earlier) for earlier in recent[:index]):
            return recent[index]
    return recent[0]


def _outermost(tree: SpanTree, prompts: list[Prompt]) -> list[Prompt]:
    ids = {prompt.span.span_id for prompt in prompts}
    siblings = {prompt.span.parent_id: prompt.span for prompt in prompts}
    inner = {key for key, span in siblings.items() if any(s.span_id in ids for s in tree.ancestors(span))}
    return [prompt for prompt in prompts if prompt.span.parent_id not in inner]


def _marked_turns(tree: SpanTree, prompts: Sequence[Prompt], asked: Sequence[Prompt]) -> list[list[Prompt]]:
    """The turns of a trace whose spans have `is_turn`, as a voice agent's do. A turn may have several."""
    marked_end = max(prompt.span.end for prompt in prompts if prompt.span.is_turn)
    # The model calls of the turn in progress arrive before the span that marks it.
    unmarked = set() if tree.has_root else {prompt for prompt in asked if prompt.span.end > marked_end}
    turns: list[list[Prompt]] = []
    is_answered = ran_tool = False
    for prompt in prompts:
        ran_tool |= prompt.span.kind == "tool"
        if not (prompt.span.is_turn or prompt in unmarked):
            continue
        question = turns[-1][0].text if turns else ""
        if prompt.question:
            # A reply may be begun while the user is still speaking, on a part of the final question.
            is_same_question = bool(question) and (prompt.text in question or question in prompt.text)
            continues = is_same_question and not is_answered
        else:
            continues = bool(turns) and (ran_tool or not is_answered)
        if continues:
            turns[-1].insert(0 if len(prompt.text) >= len(question) else len(turns[-1]), prompt)
        else:
            turns.append([prompt])
        is_answered, ran_tool = prompt.answer is not None, False
    return turns


def _checks_answer_of(prompt: Prompt, earlier: Prompt) -> bool:
    """Whether the prompt judges or summarises the earlier one's answer, as a guardrail or a titler does."""
    if prompt.answer is None or earlier.answer is None or len(earlier.answer.content) < MIN_ANSWER_LENGTH:
        return False
    answer = earlier.answer.content
    is_brief = len(prompt.answer.content) * 3 < len(answer)
    is_verdict = is_brief or prompt.answer.content.lstrip().startswith("{")
    is_other_bot = prompt.system != earlier.system
    if answer in prompt.text or (is_other_bot and prompt.tail and prompt.tail[-1].content == answer):
        return is_verdict
    if prompt.has_same_question(earlier) or prompt.has_in_history(earlier):
        longest_history = len(earlier.history) + 2 * prompt.has_in_history(earlier)
        return is_other_bot and is_brief and len(prompt.history) <= longest_history
    return is_brief and prompt.quotes(earlier)


def _is_same_bot(prompt: Prompt, later: Prompt) -> bool:
    """Whether one agent or system prompt was asked two unrelated things, by an app that sends no history."""
    is_known = later.span.kind != "model" or bool(later.system)
    is_same = (prompt.span.name, prompt.system) == (later.span.name, later.system)
    return is_known and is_same and not later.quotes(prompt) and not prompt.quotes(later)
