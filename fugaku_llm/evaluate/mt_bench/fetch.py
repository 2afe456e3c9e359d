"""The job that puts the questions in the store."""

from itertools import product
from pathlib import Path

from fugaku_llm.config.sources import SourceSettings
from fugaku_llm.corpus.sources import resolve, url
from fugaku_llm.errors import UserError
from fugaku_llm.evaluate.mt_bench.files import QUESTIONS, read_questions, write_lines
from fugaku_llm.evaluate.mt_bench.prompts import Prompts
from fugaku_llm.evaluate.plan import MtBenchPlan

# Stability AI's Japanese MT-Bench, under the Apache License 2.0.
ADDRESS = (
    "https://raw.githubusercontent.com/Stability-AI/FastChat/"
    "e37eb28ee490480f6f4989274ed47c55f7dfce82/"
    "fastchat/llm_judge/data/japanese_mt_bench/question_full.jsonl"
)
_SHA256 = "8f56c8bd5ff93d2120409bc8f77f0020e673c74548c9637f2aace12a323834e5"


def _download(folder: Path) -> Path:
    source = SourceSettings(name="mt_bench", type="url", url=[ADDRESS], sha256=[_SHA256])
    folder.mkdir(parents=True, exist_ok=True)
    try:
        url.download(source, resolve(source), folder)
    except UserError as error:
        raise UserError(f"{error} Or name a copy in evaluate.mt_bench.questions.") from None
    return next(folder.glob("*/question_full.jsonl"))


def fetch_questions(mt_bench: MtBenchPlan) -> None:
    settings, target = mt_bench.settings, mt_bench.questions
    file = Path(settings.questions).expanduser() if settings.questions else _download(target.path)
    questions = read_questions(file)
    if settings.judge:
        # A mistake in the judge's files shows now, and not after hours of training.
        prompts = Prompts(settings.judge)
        for question, turn in product(questions, (1, 2)):
            prompts.ask(question, ["", ""], turn)
    write_lines(target.path / QUESTIONS, (question._asdict() for question in questions))
    target.finish()
