"""A traced chatbot behind HTTP that knows nothing of replays. It prints its port.

It continues its caller's trace by the SDK's default propagator, as web instrumentations do.
Its exporter reads only the environment.
"""

import json
from wsgiref.simple_server import make_server

from openai import OpenAI
from opentelemetry import propagate, trace
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.instrumentation.genai.openai import OpenAIInstrumentor
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor


def answer(environ, start_response):
    asked = json.loads(environ["wsgi.input"].read(int(environ["CONTENT_LENGTH"])))
    caller = propagate.extract({name.removeprefix("HTTP_").lower(): value for name, value in environ.items()})
    # The worst case: it files every request under one real session.
    with trace.get_tracer("shop").start_as_current_span("POST", caller, attributes={"session.id": "chat-1"}):
        reply = OpenAI().chat.completions.create(model="made-up", messages=asked["messages"])
    start_response("200 OK", [("Content-Type", "application/json")])
    return [json.dumps({"output": reply.choices[0].message.content}).encode()]


if __name__ == "__main__":
    spans = TracerProvider()
    spans.add_span_processor(SimpleSpanProcessor(OTLPSpanExporter()))
    trace.set_tracer_provider(spans)
    OpenAIInstrumentor().instrument()
    with make_server("127.0.0.1", 0, answer) as server:
        print(server.server_port, flush=True)
        server.serve_forever()
