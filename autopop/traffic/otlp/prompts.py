"""Finds which of a trace's prompts are the end user's. The rest are steps on the way to an answer."""

from collections.abc import Sequence

from autopop.traffic.messages import ParsedMessage
from autopop.traffic.otlp.spans import ParsedSpan
from autopop.traffic.otlp.tree import Tree, split_messages

# A comparison of each prompt with each other is only worth it among the last few.
COMPARED = 30
SHORTEST_ANSWER = 20
# A shorter answer can be inside another text by chance.
DISTINCTIVE = 40


class Prompt:
    """A span, by what it was asked and what it answered."""

    def __init__(self, span: ParsedSpan) -> None:
        self.span = span
        self.history, self.question, self.tail = split_messages(span.inputs)
        self.system = [said for said in span.inputs if said.role == "system"]
        self.answer = next((said for said in reversed(span.outputs) if is_answer(said)), None)

    @property
    def text(self) -> str:
        return self.question[-1].content if self.question else ""

    def repeats(self, other: "Prompt") -> bool:
        return self.text == other.text

    def follows(self, other: "Prompt") -> bool:
        return any(said.role == "user" and said.content == other.text for said in self.history)

    def comes_after(self, other: "Prompt") -> bool:
        """Its history ends with the other's answer, so the same words were said twice."""
        return bool(self.history and other.answer and self.history[-1].digest == other.answer.digest)

    def quotes(self, other: "Prompt") -> bool:
        quoted = [other.text, other.answer.content if other.answer else ""]
        return not self.repeats(other) and any(text and text in self.text for text in quoted)

    def set_notes_aside(self, earlier: Sequence["Prompt"]) -> None:
        """Some agents paste a step's answer into the chat, and then write the user's side themselves."""
        steps = [each.answer.content.strip() for each in earlier if each.answer and not self.follows(each)]
        steps = [text for text in steps if len(text) >= DISTINCTIVE]
        for index, said in enumerate(self.history if steps else ()):
            if said.role == "assistant" and any(
                t in said.content and t != said.content.strip() for t in steps
            ):
                history, question, tail = split_messages(self.history[:index])
                if question:
                    self.tail = [*tail, *self.history[index:], *self.question, *self.tail]
                    self.history, self.question = history, question
                return


def is_answer(said: ParsedMessage) -> bool:
    return said.role == "assistant" and said.size > 0 and not said.tool_calls


def users_turns(tree: Tree, prompts: Sequence[Prompt]) -> list[list[Prompt]]:
    """For each turn of the trace, the outermost spans that were given the user's message, last first."""
    asked = [each for each in prompts if each.question and each.span.kind not in ("tool", "retriever")]
    if len(asked) > 1:
        unguarded = [each for each in asked if not tree.is_inside(each.span, "guardrail")]
        asked = [each for each in unguarded if not tree.is_inside(each.span, "tool")] or unguarded
        ids = {each.span.span_id for each in asked}
        asked = [each for each in asked if not any(up.span_id in ids for up in tree.ancestors(each.span))]
    elif asked and tree.is_inside(asked[0].span, "guardrail"):
        return []
    if len(asked) <= 1:
        return [asked] if asked else []

    recent = asked[-COMPARED:]
    for index, each in enumerate(recent):
        each.set_notes_aside(recent[:index])
    main = final(asked)
    turns = [[main]]
    for prompt in reversed(asked[: asked.index(main)]):
        later = turns[-1][0]
        if later.repeats(prompt) and not later.comes_after(prompt):
            turns[-1].append(prompt)
        elif later.follows(prompt) or _is_same_bot(prompt, later):
            turns.append([prompt])
    if len(turns) == 1:
        # The answer may come from a template, around words that another step was given bare.
        bare = [each for each in asked[-COMPARED:] if each.text and each.text in main.text]
        main.question = min(bare, key=lambda each: len(each.text), default=main).question
    return turns[::-1]


def final(prompts: Sequence[Prompt]) -> Prompt:
    """The last one that answers, rather than checks or titles an earlier answer."""
    recent = prompts[-COMPARED:]
    for index in range(len(recent) - 1, 0, -1):
        prompt, earlier = recent[index], [each for each in recent[:index] if each.answer]
        if not any(_is_about(prompt, each) for each in earlier):
            return prompt
    return recent[0]


def _is_about(prompt: Prompt, earlier: Prompt) -> bool:
    assert earlier.answer
    answer = earlier.answer.content
    # A router's one word is no answer, and a call that fails or goes on to a tool is no verdict.
    if prompt.answer is None or len(answer) < SHORTEST_ANSWER:
        return False
    is_brief = len(prompt.answer.content) * 3 < len(answer)
    is_verdict = is_brief or prompt.answer.content.lstrip().startswith("{")
    is_other_bot = prompt.system != earlier.system
    if answer in prompt.text or (is_other_bot and prompt.tail and prompt.tail[-1].content == answer):
        return is_verdict
    if prompt.repeats(earlier) or prompt.follows(earlier):
        return (
            is_other_bot
            and is_brief
            and len(prompt.history) <= len(earlier.history) + 2 * prompt.follows(earlier)
        )
    return is_brief and prompt.quotes(earlier)


def _is_same_bot(prompt: Prompt, later: Prompt) -> bool:
    """For apps that resend no history: one agent, or one system prompt, asked something unrelated."""
    is_known = later.span.kind != "model" or bool(later.system)
    is_same = (prompt.span.name, prompt.system) == (later.span.name, later.system)
    return is_known and is_same and not later.quotes(prompt) and not prompt.quotes(later)
