"""Distils an MTP module from a dense model's own chat output. It needs PyTorch and transformers.

  tools/distill-mtp HuggingFaceTB/SmolLM2-135M-Instruct mtp
  shardwell serve MODEL --speculative-config '{"method": "mtp", "model": "mtp"}'

The module learns the model's next hidden state, and its distribution over its most common tokens.
"""

import argparse
import copy
import itertools
import json
import random
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import torch
import transformers
from safetensors.torch import load_file, save_file
from torch.nn import functional

from lib.client import completion
from lib.server import serve

TASKS = (
    "Explain {} to a beginner.|Write a short story about {}.|List five facts about {}.|"
    "What are the pros and cons of {}?|Write an email to a colleague about {}.|"
    "How do I get started with {}?|Write a Python function that has to do with {}.|"
    "Describe the history of {}.|What mistakes do people make with {}?|Why does {} matter?|"
    "Answer in one paragraph: what is {}?|I have a problem with {}. Can you help?|"
    "Make a step-by-step guide to {}.|What are the main kinds of {}, and how do they differ?|"
    "Recommend some ways to learn about {}.|Who was important in {}, and what did they do?|"
    "Write a poem about {}.|What is the future of {}?|Teach a child about {}.|"
    "Write a conversation between two friends about {}.|Suggest a weekend project on {}.|"
    "Is it true that {} can be dangerous?|Draft a blog post on {}.|Quiz me on {}."
)
TOPICS = (
    "baking bread|climate change|chess|saving money|databases|the Roman Empire|running|jazz|"
    "machine learning|gardening|vaccines|remote work|the solar system|sorting algorithms|poetry|"
    "electric cars|learning a language|photography|democracy|sleep|web development|the ocean|"
    "probability|travel in Japan|public speaking|evolution|coffee|starting a business|film|"
    "network security|dogs|geometry|meditation|the printing press|football|nutrition|painting|"
    "job interviews|chemistry|world trade|parenting|text files|recycling|philosophy|cooking rice|"
    "space travel|friendship|spreadsheets|"
    "rivers|insurance|the human heart|classical music|robots|bees|taxes|"
    "ancient Egypt|camping|electricity|novels|moving house|weather|video games|architecture|"
    "first aid|farming|statistics|fashion|the internet|swimming|courts of law|dinosaurs|weddings|"
    "home repair|advertising|genetics|mythology|aeroplanes|time management|cats|the Cold War|"
    "earthquakes|knitting|mortgages|the French Revolution|yoga|compilers|whales|opera|solar power|"
    "tea|hiking|black holes|customer service|algebra|the Vikings|podcasts|diabetes|woodworking|"
    "immigration|cloud storage|butterflies|comic books|inflation|tennis|the brain|deserts|guitars|"
    "online shopping|bridges|Buddhism|regular expressions|cheese|the Olympics|anxiety|mushrooms|"
    "libraries|recursion|elections|rainforests|dancing|batteries|journalism|horses|retirement|"
    "the Renaissance|passwords|soup|glaciers|theatre|unit testing|bacteria|board games|maps|"
    "leadership|the moon|sewing|cryptography|fishing|human rights|pizza|magnets|museums|"
    "studying for exams|linked lists|wolves|the stock market|cartoons|allergies|skiing|"
    "the Silk Road|operating systems|chocolate|negotiation|coral reefs|sculpture|calculus|"
    "social media|trees|hospitals|the Industrial Revolution|image processing|basketball|"
    "fairy tales|plastics|renting a flat|owls|grammar|nuclear energy|volunteering|"
    "the Middle Ages|pianos|dentistry|project planning|hurricanes|graphs|wine|psychology|"
    "smartphones|elephants|copyright|cleaning a kitchen|gravity|holidays in Italy|resumes|"
    "prime numbers|sharks|interior design|the Second World War|version control|vegetables|"
    "ethics|mountains|marketing|optics|keeping a diary|spiders|banking|science fiction|teamwork|"
    "matrices|Africa|car maintenance|memory|folk songs|pollution|schools|shell scripts|castles"
)
STREAMS = 48
BATCH = 10  # The number of replies in a step of training.
LEARNING_RATE = 0.02
WEIGHT_DECAY = 0.1
DROPOUT = 0.05
# The weight of the hidden states' distance in the loss. A whole state says more than a distribution
# does, which counts when there is little text.
STATE_WEIGHT = 25


class Example(NamedTuple):
    """A prompt and its reply, with what the model computes for them."""

    ids: torch.Tensor
    prompt_length: int
    states: torch.Tensor  # The model's hidden states, after its final norm.


class MtpModule(torch.nn.Module):  # type: ignore[misc]
    """The module to train: one new layer, of the same kind as the model's last.

    It is run by a copy of the model's decoder that has no other layer.
    """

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
        """Returns the module's tensors, named as GLM-4.5 would name those of layer `layer`."""
        named = {}
        for name, tensor in self.state_dict().items():
            own = name.removeprefix("body.layers.0.").replace("body.norm", "shared_head.norm")
            named[f"model.layers.{layer}.{own}"] = tensor
        return named


def encode(tokenizer: transformers.PreTrainedTokenizerBase, prompt: str) -> list[int]:
    """Returns the tokens of a chat of one message, or of the bare text if there is no template."""
    if not tokenizer.chat_template:
        return list(tokenizer.encode(prompt))
    chat = [{"role": "user", "content": prompt}]
    return list(tokenizer.apply_chat_template(chat, add_generation_prompt=True)["input_ids"])


def generate(options: argparse.Namespace) -> list[tuple[list[int], list[int]]]:
    """Returns prompts and the model's replies, as tokens.

    A shardwell server generates them several times faster than transformers does.
    """
    tokenizer = transformers.AutoTokenizer.from_pretrained(options.model)
    prompts = enumerate(itertools.cycle(random.sample(options.prompts, len(options.prompts))))

    def answer(seed: int, prompt: list[int]) -> tuple[list[int], list[int]]:
        body = {"prompt": prompt, "max_tokens": options.max_reply, "return_token_ids": True}
        body |= {"temperature": 0.5, "top_k": 20, "seed": seed}
        return prompt, completion(server.url, body)["choices"][0]["token_ids"]

    texts: list[tuple[list[int], list[int]]] = []
    with (
        serve(options.model, "--cache-store", "none") as server,
        ThreadPoolExecutor(STREAMS) as pool,
    ):
        while (count := sum(len(reply) for _, reply in texts)) < options.tokens:
            print(f"generated {count} of {options.tokens} tokens", flush=True)
            wanted = min(4 * STREAMS, (options.tokens - count) // options.max_reply + 1)
            some = [(seed, encode(tokenizer, p)) for seed, p in itertools.islice(prompts, wanted)]
            texts += pool.map(answer, *zip(*some))
    return texts


def fast_arithmetic(device: torch.device) -> torch.autocast:
    """Returns a context that computes in bfloat16 if the hardware can, since emulation is slow."""
    has_it = device.type == "cuda" or torch.cpu._is_avx512_bf16_supported()
    return torch.autocast(device.type, torch.bfloat16, has_it)


def example_of(model: transformers.PreTrainedModel, prompt: list[int], reply: list[int]) -> Example:
    """Runs the model over a prompt and its reply, and keeps the hidden states."""
    ids = torch.tensor(prompt + reply, device=model.device)
    return Example(ids, len(prompt), model.get_decoder()(ids[None], use_cache=False)[0][0])


def most_common_tokens(examples: list[Example], vocab: int, count: int) -> torch.Tensor:
    """Returns the `count` most common token ids, in ascending order.

    Ties go to low ids, which a BPE tokenizer gives to its most common pieces.
    """
    counts = torch.cat([example.ids for example in examples]).bincount(minlength=vocab)
    return counts.argsort(descending=True, stable=True)[:count].sort().values


def orthogonal(matrix: torch.Tensor) -> torch.Tensor:
    """Approximates the nearest matrix whose singular values are all 1, as Muon does.

    The method and its coefficients are those of Muon's Newton-Schulz iteration.
    """
    if matrix.shape[0] > matrix.shape[1]:
        return orthogonal(matrix.T).T
    matrix = matrix / (matrix.norm() + 1e-12)
    for _ in range(5):
        gram = matrix @ matrix.T
        matrix = 3.4445 * matrix + (2.0315 * gram @ gram - 4.775 * gram) @ matrix
    return matrix


def loss_of(guess: torch.Tensor, truth: torch.Tensor, output: torch.Tensor) -> torch.Tensor:
    """Returns the loss of the predicted hidden states `guess`, against the model's `truth`.

    It is the cross-entropy of their distributions under the rows `output` of lm_head, plus the
    weighted distance between the states.
    """
    wanted = (truth @ output.T).softmax(-1)
    spread = functional.smooth_l1_loss(guess, truth) / truth.std()
    return functional.cross_entropy(guess @ output.T, wanted) + STATE_WEIGHT * spread


def train(
    model: transformers.PreTrainedModel,
    examples: list[Example],
    draft_ids: torch.Tensor,
    epochs: int,
) -> MtpModule:
    """Trains a module that drafts `draft_ids`, by Muon for matrices and Adam for the rest."""
    module: MtpModule = MtpModule(model).to(model.device)
    output = model.get_output_embeddings().weight[draft_ids].float()
    matrices = [weight for weight in module.parameters() if weight.dim() == 2]
    momenta = [torch.zeros_like(weight) for weight in matrices]
    vectors = torch.optim.Adam([weight for weight in module.parameters() if weight.dim() < 2], 3e-3)
    for epoch in range(epochs):
        order = random.sample(examples, len(examples))
        total = 0.0
        for first in range(0, len(order), BATCH):
            for ids, prompt_length, states in order[first : first + BATCH]:
                inputs = model.get_input_embeddings()(ids[1:]).float(), states[:-1].float()
                skipped = max(prompt_length - 2, 0)
                with fast_arithmetic(model.device):
                    guess = module(*(functional.dropout(x, DROPOUT) for x in inputs))
                    loss = loss_of(guess[skipped:], states[skipped + 1 :].float(), output)
                loss.backward()
                total += loss.item()
            rate = LEARNING_RATE * (1 - (epoch + first / len(order)) / epochs)
            for weight, momentum in zip(matrices, momenta):
                momentum.lerp_(weight.grad, 0.1)
                with fast_arithmetic(model.device):
                    step = orthogonal(weight.grad.lerp(momentum, 0.9))
                weight.data.mul_(1 - WEIGHT_DECAY * rate).sub_(step, alpha=rate)
            vectors.step()
            module.zero_grad()
        print(f"epoch {epoch + 1}: loss {total / len(order):.3f}", flush=True)
    return module


@torch.no_grad()  # type: ignore[untyped-decorator]
def acceptance(name: str, folder: Path, texts: list[tuple[str, list[int]]]) -> float:
    """Returns the share of greedy drafts that would be accepted, with one draft in each step.

    `name` is the model, `folder` its module, and `texts` are prompts with the tokens that followed.
    """
    model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    module, saved = MtpModule(model), load_file(folder / "model.safetensors")
    for key, tensor in module.tensors(model.config.get_text_config().num_hidden_layers).items():
        tensor.copy_(saved[key])
    draft_ids = torch.tensor(json.loads((folder / "config.json").read_text())["draft_token_ids"])
    accepted = []
    for prompt, output in texts:
        ids = torch.tensor(tokenizer.encode(prompt) + output)
        states = model.get_decoder()(ids[None, :-1]).last_hidden_state[0]
        guesses = module(model.get_input_embeddings()(ids[1:]), states)
        drafts = draft_ids[(guesses @ model.get_output_embeddings().weight[draft_ids].T).argmax(-1)]
        length = len(ids) - len(output) + 1
        while length < len(ids) - 1:
            accepted.append(int(drafts[length - 2] == ids[length]))
            length += 1 + accepted[-1]
    return sum(accepted) / len(accepted)


def positive(text: str) -> int:
    """Parses an argument that must be a positive integer."""
    if int(text) < 1:
        raise argparse.ArgumentTypeError("it must be at least 1")
    return int(text)


def parse() -> argparse.Namespace:
    """Parses the arguments. In the result, `prompts` is the list of prompts."""
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("model", help="a hub name or a folder")
    parser.add_argument("out", type=Path, help="a new or empty folder for the module")
    parser.add_argument("--prompts", type=Path, help="UTF-8, one on each line; else general ones")
    parser.add_argument("--tokens", type=positive, default=300_000, help="of output to learn from")
    parser.add_argument("--max-reply", type=positive, default=160, help="tokens in one reply")
    parser.add_argument("--epochs", type=positive, default=3)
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
    config = transformers.AutoConfig.from_pretrained(options.model).get_text_config()
    if any("expert" in key and value for key, value in config.to_dict().items()):
        sys.exit(f"{options.model} is a mixture of experts, and this distils dense models only")
    if "linear_attention" in (getattr(config, "layer_types", None) or []):
        sys.exit(f"{options.model} is a hybrid model; serve it with the MTP module that it has")
    texts = generate(options)
    model = transformers.AutoModelForCausalLM.from_pretrained(options.model, dtype=dtype)
    model.to(device).requires_grad_(False)
    print(f"computing the model's states for {len(texts)} replies", flush=True)
    with fast_arithmetic(model.device):
        examples = [example_of(model, *text) for text in texts]
    draft_ids = most_common_tokens(examples, config.vocab_size, options.draft_vocab)
    tensors = train(model, examples, draft_ids, options.epochs).tensors(config.num_hidden_layers)

    save_file(
        {k: v.bfloat16().cpu() for k, v in tensors.items()}, options.out / "model.safetensors"
    )
    settings = {"num_nextn_predict_layers": 1, "draft_token_ids": draft_ids.tolist()}
    (options.out / "config.json").write_text(json.dumps(config.to_dict() | settings))
    print(f"wrote {options.out}")
