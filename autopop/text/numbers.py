"""Numbers as people read them, on pages and in messages."""


def percent(share: float | None) -> str:
    if share is None:
        return "—"
    # Rounding must not hide the only failure, or the only pass.
    if 0.999 < share < 1:
        return ">99.9%"
    return "<0.1%" if 0 < share < 0.001 else f"{round(share * 100, 1):g}%"


def figure(number: float | None) -> str:
    if number is None:
        return "—"
    # A mean cost is often far below a cent, and must not read as nothing.
    return f"{number:.6f}".rstrip("0") if 1e-6 <= abs(number) < 0.01 else f"{number:,.2f}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
