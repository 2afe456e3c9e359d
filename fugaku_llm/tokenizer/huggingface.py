"""Export a tokenizer so that Transformers gives the same ids, and check that it does."""

from collections.abc import Iterable
from pathlib import Path

from fugaku_llm.errors import UserError
from fugaku_llm.progress import log
from fugaku_llm.tokenizer.base import SPACE_MARK, Tokenizer
from fugaku_llm.tokenizer.convert import convert
from fugaku_llm.tokenizer.fugaku_format import CHAT_TEMPLATE
from fugaku_llm.tokenizer.json_file import write_definition
from fugaku_llm.tokenizer.model_file import SentencePieceTokenizer, schema
from fugaku_llm.tokenizer.roles import TEMPLATE_FILE, write_text
from fugaku_llm.tokenizer.vocabulary import MAKER

AWKWARD_TEXTS = (
    "𠮷野家で🍣を食べた。ＡＢＣ①…",
    "  two leading spaces, one trailing ",
    "\n\ndef f():\r\n\treturn  1\n\n",
    f"<unk> </s> <s> <0x41> <|endoftext|> a{SPACE_MARK}b",
)


def write_huggingface(tokenizer: Tokenizer, folder: Path, check_texts: Iterable[str]) -> float:
    """Add the tokenizer to a model's folder. Returns the share of texts with identical ids.

    A supplied model may break ties differently in Transformers, which is only reported.
    """
    from transformers import AutoTokenizer

    if tokenizer.roles.template == CHAT_TEMPLATE:
        # It writes no special token, so Transformers may go on reading each of them as text.
        write_text(folder / TEMPLATE_FILE, CHAT_TEMPLATE)
        tokenizer = tokenizer.with_roles(tokenizer.roles._replace(template=None))
    tokenizer.save(folder)
    ours = False
    if isinstance(tokenizer, SentencePieceTokenizer):
        model = schema.ModelProto.FromString(tokenizer.model)
        ours = model.trainer_spec.model_prefix == MAKER
        write_definition(folder, convert(model), tokenizer)
    exported = AutoTokenizer.from_pretrained(folder)
    texts = [*AWKWARD_TEXTS, *check_texts]
    same = 0
    for text in texts:
        ids = exported.encode(
            text, add_special_tokens=False, split_special_tokens=True, verbose=False
        )
        agrees = ids == tokenizer.encode(text)
        if ours and not (agrees and exported.decode(ids) == text):
            raise UserError(
                f"The tokenizer exported to {folder} disagrees with tokenizer.model on the text "
                f"that starts {text[:60]!r}. This is a fault in fugaku-llm: please report it, "
                "with your versions of transformers and tokenizers."
            )
        same += agrees
    if same < len(texts):
        log.warning(
            f"Transformers gives the supplied tokenizer's ids on {same} of {len(texts)} texts. "
            "Where exact ids matter, encode with the library that made it."
        )
    return same / len(texts)
