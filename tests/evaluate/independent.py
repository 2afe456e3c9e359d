"""BLiMP and JCommonsenseQA on Transformers alone: no lm-eval, and nothing of ours."""

import json
import random
import statistics

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

OPENING = "以下は、タスクを説明する指示と、文脈のある入力の組み合わせです。要求を適切に満たす応答を書きなさい。\n\n"  # noqa: E501


def rows_of(path):
    return [json.loads(line) for line in path.read_text(encoding="utf-8").splitlines()]


def mean_and_error(hits):
    return statistics.mean(hits), statistics.stdev(hits) / len(hits) ** 0.5


class Scorer:
    def __init__(self, folder):
        self.model = AutoModelForCausalLM.from_pretrained(folder).eval()
        self.tokenizer = AutoTokenizer.from_pretrained(folder)
        self.log_probabilities, self.cut = [], 0

    @torch.inference_mode()
    def log_probability(self, prompt, ending):
        before = self.tokenizer.encode(prompt) or [self.tokenizer.eos_token_id]
        ids = (self.tokenizer.encode(prompt + ending) if prompt else None) or (
            before + self.tokenizer.encode(ending)
        )
        count, most = len(ids) - len(before), self.model.config.n_positions + 1
        self.overflowed |= len(ids) > most
        ids = torch.tensor(ids[-most:])
        logits = self.model(ids[None, :-1], logits_to_keep=count).logits[0]
        return -float(torch.nn.functional.cross_entropy(logits, ids[-count:], reduction="sum"))

    def likeliest(self, prompt, endings):
        self.overflowed = False
        found = [self.log_probability(prompt, ending) for ending in endings]
        self.log_probabilities += found
        self.cut += self.overflowed
        return found.index(max(found))

    def blimp(self, path, limit):
        pairs = ([f" {r['sentence_good']}", f" {r['sentence_bad']}"] for r in rows_of(path)[:limit])
        return mean_and_error([self.likeliest("", pair) == 0 for pair in pairs])

    def jcommonsenseqa(self, path, training_path, shots, limit):
        def choices(row):
            return [row[f"choice{number}"] for number in range(5)]

        def question(row):
            listed = "".join(f"- {choice}\n" for choice in choices(row))
            return (
                f"### 指示：\n出力は以下から選択してください：\n{listed}\n"
                f"### 入力：\n{row['question']}\n\n### 応答："
            )

        pool, draw, hits = rows_of(training_path), random.Random(1234), []
        for row in rows_of(path)[:limit]:
            solved = (
                f"{question(s)}\n{choices(s)[s['label']]}\n\n" for s in draw.sample(pool, shots)
            )
            prompt = OPENING + "".join(solved) + question(row)
            hits.append(self.likeliest(prompt, [f"\n{c}" for c in choices(row)]) == row["label"])
        return mean_and_error(hits)
