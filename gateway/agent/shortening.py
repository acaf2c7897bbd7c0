def shortened(text: str, limit: int, advice: str = "") -> str:
    """Keeps the first 70% and the last 20% of the limit, around a marker."""
    if len(text) <= limit:
        return text
    head, tail = limit * 7 // 10, limit * 2 // 10
    marker = f"[{len(text) - head - tail:,} characters left out{advice and '; '}{advice}]"
    return f"{text[:head]}\n{marker}\n{text[len(text) - tail :]}"
