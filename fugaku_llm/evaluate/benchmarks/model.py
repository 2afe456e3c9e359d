"""A model, as lm-eval asks it questions.

lm-eval's own adapter reads the prompt again for each choice, fails on a context as short as the
answer's allowance, and drops the first characters of a choice that merges with the prompt.
Wherever it works, this one gives the same results.
"""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from lm_eval.api.instance import Instance
from lm_eval.api.model import LM
from lm_eval.models.utils import normalize_gen_kwargs, resolve_max_length
from transformers import StoppingCriteria

from fugaku_llm.errors import UserError
from fugaku_llm.evaluate.decoding import left_padded, rows_that_fit
from fugaku_llm.evaluate.journal import Journal
from fugaku_llm.evaluate.likelihood import score_windows
from fugaku_llm.evaluate.pretrained import prompt_room
from fugaku_llm.evaluate.windows import Chances, Window, shared_length, windows_of
from fugaku_llm.progress import Progress
from fugaku_llm.store import digest_of

Likelihood = tuple[float, bool]
"""The log-probability, and whether each token was the likeliest."""


def _likelihood(chances: Chances) -> Likelihood:
    if (total := chances.logs.sum()).isnan():
        raise UserError("The model gives NaN for a probability, so its weights cannot be scored.")
    return float(total), chances.greedy


class _StopAt(StoppingCriteria):
    def __init__(self, tokenizer: Any, stops: list[str], start: int) -> None:
        self._tokenizer, self._stops, self._start = tokenizer, stops, start

    def text(self, ids: torch.Tensor) -> tuple[str, bool]:
        """What was generated before the first stop, and whether there is one."""
        text = self._tokenizer.decode(ids[self._start :], skip_special_tokens=True)
        ends = [text.index(stop) for stop in self._stops if stop and stop in text]
        return text[: min(ends, default=None)], bool(ends)

    def __call__(self, ids: torch.Tensor, scores: object, **unused: object) -> torch.Tensor:
        return torch.tensor([self.text(row)[1] for row in ids])


class _Prompt(NamedTuple):
    position: int
    ids: list[int]
    options: dict[str, Any]
    """For Transformers, and lm-eval's `until`."""
    key: str


class HarnessModel(LM):
    def __init__(self, model: Any, tokenizer: Any, journal: Journal, label: str) -> None:
        super().__init__()
        self._model, self._tokenizer = model, tokenizer
        self._journal, self._label = journal, label
        self._context = resolve_max_length(model.config, tokenizer, default=2048)
        begin = tokenizer.bos_token_id
        self._begin = tokenizer.eos_token_id if begin is None else begin
        # Some tokenizers also add an end token, which must not come between prompt and choice.
        self._opening = [begin] if tokenizer.encode("a")[0] == begin else []
        self.cut: dict[str, set[int]] = defaultdict(set)
        """For each task, the examples whose prompt lost its beginning."""

    def _encode(self, text: str) -> list[int]:
        return list(self._tokenizer.encode(text, add_special_tokens=False, verbose=False))

    def _choice_windows(self, choices: list[Instance]) -> list[list[Window]]:
        prompt = choices[0].args[0]
        wholes = [self._encode(prompt + choice.args[1]) for choice in choices]
        # A space at the prompt's end belongs to the next word.
        shared = shared_length(self._encode(prompt.rstrip()), wholes)
        opening = self._opening if shared else [self._begin]
        if len(opening) + max(map(len, wholes)) > self._context + 1:
            self.cut[choices[0].task_name].add(choices[0].doc_id)
        start = len(opening) + shared
        return [windows_of(opening + whole, start, self._context) for whole in wholes]

    def _sum(self, texts: list[list[Window]]) -> list[Likelihood]:
        keys = {window: digest_of(window) for windows in texts for window in windows}
        known = self._journal.entries
        missing = [window for window, key in keys.items() if key not in known]
        with Progress(self._label, len(keys), "text", done=len(keys) - len(missing)) as progress:
            for found in score_windows(self._model, missing):
                self._journal.add({keys[window]: _likelihood(found[window]) for window in found})
                progress.advance(len(found))
        parts = ([known[keys[window]] for window in windows] for windows in texts)
        return [(sum(p[0] for p in part), all(p[1] for p in part)) for part in parts]

    def loglikelihood(self, requests: list[Instance]) -> list[Likelihood]:
        questions = defaultdict(list)
        for position, request in enumerate(requests):
            questions[request.task_name, request.doc_id, request.args[0]].append(position)
        windows: dict[int, list[Window]] = {}
        for positions in questions.values():
            choices = [requests[position] for position in positions]
            windows |= zip(positions, self._choice_windows(choices), strict=True)
        return self._sum([windows[position] for position in range(len(requests))])

    def loglikelihood_rolling(self, requests: list[Instance]) -> list[float]:
        texts = ([self._begin, *self._encode(request.args[0])] for request in requests)
        return [total for total, _ in self._sum([windows_of(t, 1, self._context) for t in texts])]

    def _prompt(self, request: Instance, position: int) -> _Prompt:
        options = dict(normalize_gen_kwargs(request.args[1]))
        most = options.pop("max_gen_toks")
        ids = self._opening + self._encode(request.args[0]) or [self._begin]
        if len(ids) > (room := prompt_room(self._context, most)):
            self.cut[request.task_name].add(request.doc_id)
            ids = ids[-room:]
        if not options["do_sample"]:
            options.pop("temperature", None)
        options["max_new_tokens"] = min(most, self._context - len(ids))
        return _Prompt(position, ids, options, digest_of([position, ids, request.args[1]]))

    def _batches(self, prompts: list[_Prompt]) -> Iterator[list[_Prompt]]:
        """Of like length. A sampled answer has its own seed, and foreign code may not pad."""
        foreign = not type(self._model).__module__.startswith("transformers.")
        alike = defaultdict(list)
        for prompt in sorted(prompts, key=lambda prompt: -len(prompt.ids)):
            alone = foreign or prompt.options["do_sample"]
            alike[prompt.key if alone else digest_of(prompt.options)].append(prompt)
        for group in alike.values():
            while group:
                tokens = len(group[0].ids) + group[0].options["max_new_tokens"]
                size = rows_that_fit(self._model, tokens) if group[1:] else 1
                yield group[:size]
                del group[:size]

    def _generate(self, batch: list[_Prompt]) -> list[str]:
        options = dict(batch[0].options)
        ids, mask = left_padded([prompt.ids for prompt in batch], self._begin)
        stop = _StopAt(self._tokenizer, options.pop("until"), ids.shape[1])
        torch.manual_seed(batch[0].position)
        output = self._model.generate(
            ids, attention_mask=mask, stopping_criteria=[stop], pad_token_id=self._begin, **options
        )
        return [stop.text(row)[0] for row in output]

    def generate_until(self, requests: list[Instance]) -> list[str]:
        prompts = [self._prompt(request, position) for position, request in enumerate(requests)]
        with Progress(self._label, len(prompts), "answer") as progress:
            for batch in self._batches(prompts):
                keys = [prompt.key for prompt in batch]
                if not self._journal.entries.keys() >= set(keys):
                    self._journal.add(dict(zip(keys, self._generate(batch), strict=True)))
                progress.advance(len(batch))
        return [str(self._journal.entries[prompt.key]) for prompt in prompts]
