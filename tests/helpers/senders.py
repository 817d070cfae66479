"""Short ways to write the attributes that each convention sends."""

import json

from tests.helpers.otlp import pairs


def as_text(value):
    return value if isinstance(value, str) else json.dumps(value)


def present(attributes):
    return {key: as_text(value) for key, value in attributes.items() if value is not None}


def user(text):
    return {"role": "user", "content": text}


def assistant(text, *calls):
    return {"role": "assistant", "content": text} | ({"tool_calls": list(calls)} if calls else {})


def call(name, id=None, **arguments):
    return {"id": id, "function": {"name": name, "arguments": json.dumps(arguments)}}


def result(text, id=None):
    return {"role": "tool", "content": text} | ({"tool_call_id": id} if id else {})


def genai(inputs, *outputs, operation="chat"):
    messages = {"gen_ai.input.messages": inputs, "gen_ai.output.messages": list(outputs) or None}
    return present({"gen_ai.operation.name": operation} | messages)


def genai_tool(name, output, id=None, **arguments):
    fields = {"name": name, "call.id": id, "call.arguments": arguments, "call.result": output}
    return {"gen_ai.operation.name": "execute_tool"} | present(
        {f"gen_ai.tool.{k}": v for k, v in fields.items()}
    )


def tokens(input, output):
    return {"gen_ai.usage.input_tokens": input, "gen_ai.usage.output_tokens": output}


def openinference(kind, input=None, output=None):
    return present({"openinference.span.kind": kind, "input.value": input, "output.value": output})


def openinference_llm(inputs, *outputs):
    attributes = {"openinference.span.kind": "LLM"}
    for side, messages in (("input", inputs), ("output", outputs)):
        for number, message in enumerate(messages):
            fields = {key: value for key, value in message.items() if key != "tool_calls"}
            for index, each in enumerate(message.get("tool_calls", [])):
                flat = {"id": each["id"]} | {f"function.{k}": v for k, v in each["function"].items()}
                fields |= {f"tool_calls.{index}.tool_call.{k}": v for k, v in flat.items()}
            attributes |= present({f"llm.{side}_messages.{number}.message.{k}": v for k, v in fields.items()})
    return attributes


def langfuse(kind, input=None, output=None):
    fields = {"type": kind, "input": input, "output": output}
    return present({f"langfuse.observation.{key}": value for key, value in fields.items()})


def langsmith(kind, input=None, output=None):
    operation = {"llm": "chat", "prompt": "chat", "tool": "execute_tool", "retriever": "embeddings"}
    attributes = {"langsmith.span.kind": kind, "gen_ai.operation.name": operation.get(kind, kind)}
    return present(attributes | {"gen_ai.prompt": input, "gen_ai.completion": output})


def langchain(name, content, **fields):
    return {
        "lc": 1,
        "type": "constructor",
        "id": ["langchain", name],
        "kwargs": {"content": content, **fields},
    }


def mlflow(kind, input, output):
    fields = {"spanType": kind, "spanInputs": input, "spanOutputs": output}
    return {f"mlflow.{key}": json.dumps(value) for key, value in fields.items()}


def logfire(template, **attributes):
    return present({"logfire.msg_template": template, "logfire.json_schema": {}} | attributes)


def failure(message, exception=None):
    """The fields of a span that ended with an exception."""
    events = [{"name": "exception", "attributes": pairs({"exception.type": exception})}] if exception else []
    return {"status": {"code": 2, "message": message}, "events": events}
