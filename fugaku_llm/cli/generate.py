"""`fugaku-llm generate`."""

import argparse
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path

from fugaku_llm.errors import UserError
from fugaku_llm.store import RESULTS
from fugaku_llm.tokenizer.chat import is_tuned, turn_end
from fugaku_llm.tokenizer.fugaku_format import Messages
from fugaku_llm.tokenizer.roles import read_template


def _exported(inside: str) -> list[str]:
    return sorted(run.name for run in RESULTS.glob("*") if (run / inside / "config.json").exists())


def find_model(given: str | None, *, tuned: bool = False) -> Path:
    """A run's name, its results folder or a model's folder. By default, the only exported run."""
    # A base model chats too, if it came with a template.
    places = ["instruct/model", "model"] if tuned else ["model"]
    runs = _exported(places[0])
    if tuned and not runs:
        runs = [run for run in _exported("model") if read_template(RESULTS / run / "model")]
    if given is None:
        candidates = [RESULTS / runs[0] / inside for inside in places] if len(runs) == 1 else []
    else:
        roots = (RESULTS / given, Path(given))
        candidates = [*(root / inside for inside in places for root in roots), Path(given)]
    for path in candidates:
        if (path / "config.json").is_file() and (not tuned or read_template(path)):
            return path
    problem = f"'{given}' has no {'tuned' if tuned else 'exported'} model." if given else ""
    if runs:
        raise UserError(f"{problem or 'Which model?'} Give --model one of: {', '.join(runs)}.")
    first = "Add `instruct` to the config and run it" if tuned else "Run `fugaku-llm run` first"
    raise UserError(f"{problem or 'Which model?'} {first}, or give --model a model's folder.")


def _show(pieces: Iterable[str]) -> str:
    shown = ""
    for piece in pieces:
        print(piece, end="", flush=True)
        shown += piece
    print(flush=True)
    return shown


def _checked(text: str) -> str:
    try:
        text.encode()
    except UnicodeEncodeError:
        raise UserError("The text is not UTF-8. Set the terminal, or the file, to UTF-8.") from None
    return text


def _typed_lines() -> Iterator[str]:
    if typing := sys.stdin.isatty():
        # Without it, backspace erases one byte of a kanji.
        with suppress(ImportError):
            import readline  # noqa: F401
        print("Type a message. /new starts again, and Ctrl-D ends.", file=sys.stderr)
    while True:
        try:
            line = input("> " if typing else "")
        except EOFError:
            return
        except UnicodeDecodeError as error:
            line = error.object.decode(errors="surrogateescape")
        if line := _checked(line).removeprefix("\ufeff").strip():
            yield line


def _chat(reply: Callable[[Messages], Iterable[str]], system: str, lines: Iterable[str]) -> None:
    opening = [{"role": "system", "content": system}] if system else []
    messages = list(opening)
    for line in lines:
        if line == "/new":
            messages = list(opening)
            continue
        messages.append({"role": "user", "content": line})
        messages.append({"role": "assistant", "content": _show(reply(messages))})


def main(parser: argparse.ArgumentParser, words: list[str]) -> None:
    parser.add_argument("prompt", nargs="?", default="", help="the text to continue or to answer")
    parser.add_argument("--model", help="a run's name or a model's folder; by default the only run")
    parser.add_argument(
        "--chat",
        action="store_true",
        help="have the run's tuned model answer the prompt or, without one, each line of input",
    )
    parser.add_argument("--system", default="", help="in a chat, the system message")
    parser.add_argument("--max-tokens", type=int, default=100, help="default: 100")
    parser.add_argument("--temperature", type=float, default=0.8, help="0 is greedy; default: 0.8")
    parser.add_argument("--seed", type=int, default=1, help="default: 1")
    arguments = parser.parse_args(words)
    if not (
        arguments.temperature >= 0 and arguments.max_tokens > 0 and 0 <= arguments.seed < 2**63
    ):
        parser.error("--max-tokens must be positive, and --temperature and --seed not negative")
    prompt, system = _checked(arguments.prompt), _checked(arguments.system)
    chat = arguments.chat or bool(system)
    folder = find_model(arguments.model, tuned=chat)

    from fugaku_llm.evaluate.decoding import Sampling
    from fugaku_llm.evaluate.pretrained import answer, continue_text, load_model
    from fugaku_llm.tokenizer import load_tokenizer

    model, tokenizer = load_model(folder), load_tokenizer(folder)
    sampling = Sampling(arguments.max_tokens, arguments.temperature, arguments.seed)
    if tokenizer.roles.template and folder == Path(arguments.model or ""):
        # Some base models carry a template too, but do not stop at the end of its turns.
        chat = chat or turn_end(tokenizer) in tokenizer.roles.ends
    if chat or is_tuned(folder):
        reply = partial(answer, model, tokenizer, sampling=sampling)
        _chat(reply, system, [prompt] if prompt else _typed_lines())
    else:
        print(prompt, end="", flush=True)
        _show(continue_text(model, tokenizer, prompt, sampling))
