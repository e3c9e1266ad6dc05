"""Distils an MTP head from a dense model's own chat output. It needs PyTorch and transformers.

  python tools/distill_mtp.py HuggingFaceTB/SmolLM2-135M-Instruct head
  shardwell serve MODEL --speculative-config '{"method": "mtp", "model": "head"}'

The head learns the model's next state, and its distribution over its commonest tokens.
"""

import argparse
import copy
import itertools
import json
import random
import sys
from pathlib import Path
from typing import Any, NamedTuple

import torch
import transformers
from safetensors.torch import load_file, save_file
from torch.nn import functional

TASKS = (
    "Explain {} to a beginner.|Write a short story about {}.|List five facts about {}.|"
    "What are the pros and cons of {}?|Write an email to a colleague about {}.|"
    "How do I get started with {}?|Write a Python function that has to do with {}.|"
    "Describe the history of {}.|What mistakes do people make with {}?|Why does {} matter?"
)
TOPICS = (
    "baking bread|climate change|chess|saving money|databases|the Roman Empire|running|jazz|"
    "machine learning|gardening|vaccines|remote work|the solar system|sorting algorithms|poetry|"
    "electric cars|learning a language|photography|democracy|sleep|web development|the ocean|"
    "probability|travel in Japan|public speaking|evolution|coffee|starting a business|film|"
    "network security|dogs|geometry|meditation|the printing press|football|nutrition|painting|"
    "job interviews|chemistry|world trade|parenting|text files|recycling|philosophy|cooking rice|"
    "space travel|friendship|spreadsheets"
)
BATCH = 64  # Replies that are generated at once.


class Example(NamedTuple):
    ids: torch.Tensor
    prompt_length: int
    states: torch.Tensor  # The model's, after its final norm.


class Head(torch.nn.Module):  # type: ignore[misc]
    """A new layer like the model's last, run by a copy of the model that has no other."""

    def __init__(self, model: transformers.PreTrainedModel) -> None:
        super().__init__()
        decoder = model.get_decoder()
        left_out = {id(module): None for module in (decoder.embed_tokens, *decoder.layers[:-1])}
        self.body = copy.deepcopy(decoder, left_out)
        self.body.layers = self.body.layers[-1:]
        if getattr(self.body.config, "layer_types", None):
            self.body.config.layer_types = self.body.config.layer_types[-1:]
        self.enorm, self.hnorm = copy.deepcopy(decoder.norm), copy.deepcopy(decoder.norm)
        hidden = decoder.config.hidden_size
        self.eh_proj = torch.nn.Linear(2 * hidden, hidden, bias=False)
        self.float().requires_grad_()
        for name, weight in self.named_parameters():
            if weight.dim() == 2:
                torch.nn.init.normal_(weight, std=0.5 / hidden**0.5)
            elif name != "body.norm.weight":
                torch.nn.init.constant_(weight, 0 if name.endswith("bias") else 1)

    def forward(self, embeddings: torch.Tensor, states: torch.Tensor) -> torch.Tensor:
        joined = self.eh_proj(torch.cat([self.enorm(embeddings), self.hnorm(states)], -1))
        return self.body(inputs_embeds=joined[None], use_cache=False).last_hidden_state[0]

    def tensors(self, layer: int) -> dict[str, torch.Tensor]:
        """By the names that GLM-4.5 gives them."""
        named = {}
        for name, tensor in self.state_dict().items():
            own = name.removeprefix("body.layers.0.").replace("body.norm", "shared_head.norm")
            named[f"model.layers.{layer}.{own}"] = tensor
        return named


@torch.no_grad()  # type: ignore[untyped-decorator]
def sample(model: Any, tokenizer: Any, prompts: list[str], length: int) -> list[Example]:  # noqa: ANN401
    if tokenizer.chat_template:
        chats = [[{"role": "user", "content": prompt}] for prompt in prompts]
        prompts = tokenizer.apply_chat_template(chats, tokenize=False, add_generation_prompt=True)
    special = not tokenizer.chat_template
    batch = tokenizer(prompts, add_special_tokens=special, padding=True, return_tensors="pt")
    rows = model.generate(
        **batch.to(model.device), max_new_tokens=length, do_sample=True, temperature=0.5, top_k=20
    )
    ends = torch.tensor(model.generation_config.eos_token_id or [], device=model.device)
    examples = []
    for row, mask in zip(rows, batch.attention_mask):
        prompt, reply = row[: len(mask)][mask.bool()], row[len(mask) :]
        stops = torch.isin(reply, ends).nonzero()
        ids = torch.cat([prompt, reply[: int(stops[0]) + 1] if len(stops) else reply])
        states = model.get_decoder()(ids[None], use_cache=False).last_hidden_state[0]
        examples.append(Example(ids, len(prompt), states))
    return examples


def commonest(examples: list[Example], vocab: int, count: int) -> torch.Tensor:
    """Ties go to low ids, which a BPE tokenizer gives to its commonest pieces."""
    counts = torch.cat([example.ids for example in examples]).bincount(minlength=vocab)
    return counts.argsort(descending=True, stable=True)[:count].sort().values


def train(model: Any, examples: list[Example], kept: torch.Tensor, epochs: int) -> Head:  # noqa: ANN401
    head = Head(model).to(model.device)
    output = model.get_output_embeddings().weight[kept].float()
    rate = min(2e-3, 1.2 / output.shape[1])
    optimizer = torch.optim.AdamW(head.parameters(), rate, betas=(0.9, 0.95), fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(
        optimizer, rate, epochs * len(examples), pct_start=0.05, cycle_momentum=False
    )
    for epoch in range(epochs):
        right = total = 0
        for ids, prompt_length, states in random.sample(examples, len(examples)):
            # Noise on the states keeps the head from learning so little text by heart.
            states = states.float()
            noisy = states[:-1] + 0.15 * states.std() * torch.randn_like(states[:-1])
            guess = head(model.get_input_embeddings()(ids[1:]).float(), noisy)[prompt_length - 2 :]
            truth = states[prompt_length - 1 :]
            logits, wanted = guess @ output.T, truth @ output.T
            loss = functional.cross_entropy(logits, wanted.softmax(-1))
            (loss + 2 * functional.smooth_l1_loss(guess, truth) / truth.std()).backward()
            torch.nn.utils.clip_grad_norm_(head.parameters(), 1)
            optimizer.step()
            optimizer.zero_grad()
            schedule.step()
            right += int((logits.argmax(-1) == wanted.argmax(-1)).sum())
            total += len(truth)
        print(f"epoch {epoch + 1}: {right / total:.1%} right on the training text", flush=True)
    return head


@torch.no_grad()  # type: ignore[untyped-decorator]
def acceptance(name: str, folder: Path, texts: list[tuple[str, list[int]]]) -> float:
    """Of one greedy draft in each step, over prompts and the tokens that followed them."""
    model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    head, saved = Head(model), load_file(folder / "model.safetensors")
    for key, tensor in head.tensors(model.config.get_text_config().num_hidden_layers).items():
        tensor.copy_(saved[key])
    kept = torch.tensor(json.loads((folder / "config.json").read_text())["draft_token_ids"])
    accepted = []
    for prompt, output in texts:
        ids = torch.tensor(tokenizer.encode(prompt) + output)
        states = model.get_decoder()(ids[None, :-1]).last_hidden_state[0]
        guesses = head(model.get_input_embeddings()(ids[1:]), states)
        drafts = kept[(guesses @ model.get_output_embeddings().weight[kept].T).argmax(-1)]
        length = len(ids) - len(output) + 1
        while length < len(ids) - 1:
            accepted.append(int(drafts[length - 2] == ids[length]))
            length += 1 + accepted[-1]
    return sum(accepted) / len(accepted)


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("it must be at least 1")
    return int(text)


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("model", help="a hub name or a folder")
    parser.add_argument("out", type=Path, help="a new or empty folder for the head")
    parser.add_argument("--prompts", type=Path, help="UTF-8, one on each line; else general ones")
    parser.add_argument("--tokens", type=positive, default=100_000, help="of output to learn from")
    parser.add_argument("--max-reply", type=positive, default=192, help="tokens in one reply")
    parser.add_argument("--epochs", type=positive, default=6)
    parser.add_argument("--draft-vocab", type=positive, default=8192, help="tokens it may draft")
    options = parser.parse_args()
    try:
        options.out.mkdir(parents=True, exist_ok=True)
        text = options.prompts.read_text("utf-8-sig") if options.prompts else None
    except (OSError, UnicodeDecodeError) as error:
        parser.error(f"{error}; give a folder to write to, and prompts in UTF-8")
    if any(options.out.iterdir()):
        parser.error(f"{options.out} is not empty")
    general = [task.format(topic) for task in TASKS.split("|") for topic in TOPICS.split("|")]
    options.prompts = general if text is None else [p for p in text.split("\n") if p.strip()]
    if not options.prompts:
        parser.error("--prompts has no prompt in it")
    return options


def main() -> None:
    options = parse()
    random.seed(0)
    torch.manual_seed(0)
    device, dtype = ("cuda", "auto") if torch.cuda.is_available() else ("cpu", torch.float32)
    model = transformers.AutoModelForCausalLM.from_pretrained(options.model, dtype=dtype)
    if any("experts" in name for name in model.state_dict()):
        sys.exit(f"{options.model} is a mixture of experts, and this distils dense models only")
    model.to(device).requires_grad_(False)
    tokenizer = transformers.AutoTokenizer.from_pretrained(options.model, padding_side="left")
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.convert_ids_to_tokens(0)

    prompts = itertools.cycle(random.sample(options.prompts, len(options.prompts)))
    examples: list[Example] = []
    while (count := sum(len(e.ids) - e.prompt_length for e in examples)) < options.tokens:
        print(f"generated {count} of {options.tokens} tokens", flush=True)
        examples += sample(model, tokenizer, [*itertools.islice(prompts, BATCH)], options.max_reply)
    config = model.config.get_text_config()
    kept = commonest(examples, config.vocab_size, options.draft_vocab)
    tensors = train(model, examples, kept, options.epochs).tensors(config.num_hidden_layers)

    save_file(
        {k: v.bfloat16().cpu() for k, v in tensors.items()}, options.out / "model.safetensors"
    )
    settings = {"num_nextn_predict_layers": 1, "draft_token_ids": kept.tolist()}
    (options.out / "config.json").write_text(json.dumps(config.to_dict() | settings))
    print(f"wrote {options.out}")


if __name__ == "__main__":
    main()
