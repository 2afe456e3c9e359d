"""The usual ways in which a byte-level BPE cuts text into words, under llama.cpp's names."""

from typing import Any

_CONTRACTIONS = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)"
_LEAD = r"[^\r\n\p{L}\p{N}]?"
_SPACES = r"\s*[\r\n]+|\s+(?!\S)|\s+"
_UPPER, _LOWER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"


def _pattern(words: str, digits: str, after_marks: str = r"\r\n") -> str:
    return rf"{words}|{digits}| ?[^\s\p{{L}}\p{{N}}]+[{after_marks}]*|{_SPACES}"


_WORDS = rf"{_CONTRACTIONS}|{_LEAD}\p{{L}}+"
_CASED_WORDS = f"{_LEAD}{_UPPER}*{_LOWER}+|{_LEAD}{_UPPER}+{_LOWER}*"
QWEN_PATTERN = _pattern(_WORDS, r"\p{N}")
_BY_PATTERN = {
    QWEN_PATTERN: "qwen2",
    _pattern(_WORDS, r"\p{N}{1,3}"): "llama-bpe",
    _pattern(_CASED_WORDS, r"\p{N}", r"\r\n/"): "tekken",
}


def splitter_name(definition: dict[str, Any]) -> str | None:
    """For a tokenizer.json. None if llama.cpp is not known to cut text as it does."""
    whole = definition.get("pre_tokenizer") or {}
    *before, last = whole.get("pretokenizers") or [whole]
    if last.get("type") != "ByteLevel" or last.get("add_prefix_space"):
        return None
    match before, last.get("use_regex", True):
        case [], True:
            return "gpt-2"
        case [{"type": "Digits", "individual_digits": True}], True:
            return "smollm"
        case [{"pattern": {"Regex": pattern}, "behavior": "Isolated", "invert": False}], False:
            name = _BY_PATTERN.get(pattern)
            # For these, llama.cpp takes a word that is a piece whole, whatever the merges say.
            whole_words = name in ("llama-bpe", "tekken")
            if name == "llama-bpe" and not definition["model"].get("ignore_merges"):
                return "smaug-bpe"
            return name if whole_words == bool(definition["model"].get("ignore_merges")) else None
    return None
