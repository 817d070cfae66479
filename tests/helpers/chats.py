from autopop.datasets import histories


def chat(*texts):
    """Messages that alternate between the user and the assistant."""
    return [{"role": "assistant" if n % 2 else "user", "content": text} for n, text in enumerate(texts)]


def cells(dataset, column="output"):
    return [row.version.cells[column] for row in dataset.current_rows().select_related("version")]


def turns(count, *, first="I want a refund"):
    return chat(first, *(f"message {number}" for number in range(1, 2 * count)))


def last_row(dataset):
    return dataset.current_rows().order_by("turn").last()


def whole(version, column="history"):
    return histories.whole_cells(version)[column]


def turn(question="Hi", *, at="2026-03-02T12:00:00Z", **of_answer):
    return [
        {"role": "user", "content": question, "created_at": at},
        {"role": "assistant", "content": f"About {question}", **of_answer},
    ]
