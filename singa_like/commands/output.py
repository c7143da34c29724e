"""How the commands print."""


def show(heading: str, *lines: str) -> None:
    for number, line in enumerate(lines):
        print(f"{'' if number else heading:<12} {_printable(line)}")


def one_line(error: BaseException) -> str:
    if isinstance(error, OSError) and error.filename:
        return _printable(f"{error.filename}: {error.strerror}")
    words = " ".join([str(error), *getattr(error, "__notes__", ())]).split()
    return _printable(" ".join(words)) or type(error).__name__


def _printable(text: str) -> str:
    """A name from a file must not send the terminal its own control codes."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)
