"""The tensors of the tiny checkpoints' MTP modules, and transformers' drafts from them."""

import tempfile
from pathlib import Path

import torch
from recording import load
from safetensors.torch import load_file, save_file
from transformers.modeling_layers import MtpModel


def qwen3_5_mtp_shapes(shapes, config):
    last, hidden = f".layers.{config.num_hidden_layers - 1}.", config.hidden_size
    more = {"fc": (hidden, 2 * hidden)}
    more |= dict.fromkeys(["pre_fc_norm_embedding", "pre_fc_norm_hidden", "norm"], (hidden,))
    layer = {"mtp.layers.0." + k.split(last)[1]: shape for k, shape in shapes.items() if last in k}
    return layer | {f"mtp.{name}.weight": shape for name, shape in more.items()}


def last_and_mtp_prefixes(names, config):
    root = next(name for name in names if name.endswith("layers.0.input_layernorm.weight"))
    return [f"{root.split('0')[0]}{config.num_hidden_layers + i}." for i in (-1, 0)]


def mtp_shapes(shapes, config):
    """Returns the shapes of an MTP module's tensors, which save_pretrained leaves out.

    As published, GLM's module has copies of the embedding and the output projection.
    """
    if config.model_type.startswith("qwen3_5"):
        return qwen3_5_mtp_shapes(shapes, config)
    last, own = last_and_mtp_prefixes(shapes, config)
    hidden, table = (config.hidden_size,), shapes["lm_head.weight"]
    more = {
        "enorm": hidden,
        "hnorm": hidden,
        "eh_proj": (hidden[0], 2 * hidden[0]),
        "shared_head.norm": hidden,
        "shared_head.head": table,
        "embed_tokens": table,
    }
    layer = {k.replace(last, own): shape for k, shape in shapes.items() if k.startswith(last)}
    layer = {name: shape for name, shape in layer.items() if ".hc_" not in name}
    return layer | {f"{own}{name}.weight": shape for name, shape in more.items()}


class WithMtp:
    """A tiny GLM or Qwen3.5, and its MTP module."""

    def __init__(self, folder):
        self.model = load(folder)
        config = self.model.config
        if config.model_type.startswith("qwen3_5"):
            config.num_mtp_layers, config.mtp_layer_types = 1, ["full_attention"]
        else:
            self.model._keys_to_ignore_on_load_unexpected = [r"model\.layers\.3.*"]
        self._mtp = MtpModel.from_pretrained(self.model)

    def states_of(self, ids):
        return self.model.model(torch.tensor([ids])).last_hidden_state[0]

    def run_mtp(self, ids, states):
        positions, tokens = torch.arange(1, len(ids) + 1)[None], torch.tensor([ids])
        return self._mtp.forward_layer(0, states[None], positions, None, input_ids=tokens)[0]

    def draft_logits(self, ids):
        """Returns the logits of the first draft that would follow each token but the first."""
        logits = self.model.lm_head(self.run_mtp(ids[1:], self.states_of(ids)[:-1]))
        return [[round(x, 5) for x in row] for row in logits.tolist()]


def latent_draft_logits(folder, ids):
    """Does what WithMtp.draft_logits does, for a model with latent attention.

    transformers' MtpModel does not run all of those families. So this loads the model a second
    time, with the module's layer and norm in place of the last ones, and feeds that layer the
    module's input. As in vLLM, GLM-5.3-Flash's module has a plain residual.
    """
    model, tensors = load(folder), load_file(folder / "model.safetensors")
    config = model.config.get_text_config()
    last, own = last_and_mtp_prefixes(tensors, config)
    module = {k.removeprefix(own): v for k, v in tensors.items() if k.startswith(own)}
    tensors |= {last + name: tensor for name, tensor in module.items() if last + name in tensors}
    tensors[last.split("layers")[0] + "norm.weight"] = module["shared_head.norm.weight"]
    with tempfile.TemporaryDirectory() as temporary:
        (Path(temporary) / "config.json").write_text((folder / "config.json").read_text())
        save_file({k: v.clone() for k, v in tensors.items()}, f"{temporary}/model.safetensors")
        drafter = load(temporary)

    tokens, decoder = torch.tensor([ids]), model.get_decoder()
    halves = {"enorm": decoder.embed_tokens(tokens[:, 1:])}
    halves["hnorm"] = decoder(tokens).last_hidden_state[:, :-1]
    normed = [
        torch.rms_norm(x, x.shape[-1:], module[f"{name}.weight"], config.rms_norm_eps)
        for name, x in halves.items()
    ]
    fed, layer = (
        torch.cat(normed, -1) @ module["eh_proj.weight"].T,
        drafter.get_decoder().layers[-1],
    )
    if streams := getattr(config, "hc_mult", 0):
        fed = fed[:, :, None].expand(-1, -1, streams, -1)
        for connection in layer.attn_hc, layer.ffn_hc:
            connection.forward = lambda x: (torch.ones(streams), torch.eye(streams), x[:, :, 0])
    layer.register_forward_pre_hook(lambda _, inputs: (fed, *inputs[1:]))
    return [[round(x, 5) for x in row] for row in drafter(tokens[:, 1:]).logits[0].tolist()]
