def chat(*texts):
    """Messages that alternate between the user and the assistant."""
    return [{"role": "assistant" if n % 2 else "user", "content": text} for n, text in enumerate(texts)]


def cells(dataset, column="output"):
    return [row.version.cells[column] for row in dataset.current_rows().select_related("version")]
