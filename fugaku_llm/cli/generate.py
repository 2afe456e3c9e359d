"""`fugaku-llm generate`."""

import argparse
from pathlib import Path

from fugaku_llm.errors import UserError

_RESULTS = Path("results")


def find_model(given: str | None) -> Path:
    """A run's name, its results folder or a model's folder. By default, the only exported run."""
    exported = sorted(path.parent for path in _RESULTS.glob("*/model/config.json"))
    if given is None:
        candidates = exported if len(exported) == 1 else []
    else:
        candidates = [_RESULTS / given / "model", Path(given, "model"), Path(given)]
    if found := next((path for path in candidates if (path / "config.json").is_file()), None):
        return found
    problem = f"'{given}' has no exported model." if given else "Which model?"
    if not exported:
        raise UserError(f"{problem} Run `fugaku-llm run` first, or give --model a model's folder.")
    raise UserError(f"{problem} Give --model one of: {', '.join(p.parent.name for p in exported)}.")


def main(parser: argparse.ArgumentParser, words: list[str]) -> None:
    parser.add_argument("prompt", nargs="?", default="", help="the text to continue")
    parser.add_argument("--model", help="a run's name or a model's folder; by default the only run")
    parser.add_argument("--max-tokens", type=int, default=100, help="default: 100")
    parser.add_argument("--temperature", type=float, default=0.8, help="0 is greedy; default: 0.8")
    parser.add_argument("--seed", type=int, default=1, help="default: 1")
    arguments = parser.parse_args(words)
    if not (
        arguments.temperature >= 0 and arguments.max_tokens > 0 and 0 <= arguments.seed < 2**63
    ):
        parser.error("--max-tokens must be positive, and --temperature and --seed not negative")
    folder = find_model(arguments.model)

    from fugaku_llm.evaluate.pretrained import continue_text, load_model
    from fugaku_llm.tokenizer import load_tokenizer

    pieces = continue_text(
        load_model(folder),
        load_tokenizer(folder),
        arguments.prompt,
        max_tokens=arguments.max_tokens,
        temperature=arguments.temperature,
        seed=arguments.seed,
    )
    print(arguments.prompt, end="", flush=True)
    for piece in pieces:
        print(piece, end="", flush=True)
    print()
