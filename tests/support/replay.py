"""Works out what a restricted request must generate, without the server's token masks."""

import shardwell_pb2 as pb


def replay(server, vocab, prompt, allowed_after, max_tokens, choice=0, **fields):
    """Returns the tokens of one choice, if `allowed_after(output)` gives those that may come next.

    It asks for one token at a time, with a logit bias against all the others. A token's noise
    depends only on the seed, the choice and the position, so this works for sampling too.
    """
    output = []
    while len(output) < max_tokens:
        banned = set(range(vocab)) - set(allowed_after(output))
        bias = {"logit_bias": fields.get("logit_bias", {}) | dict.fromkeys(banned, -100)}
        step = server.generate([*prompt, *output], max_tokens=1, n=choice + 1, **fields | bias)
        output += step.choices[choice].token_ids
        if step.choices[choice].finish_reason == pb.FINISH_REASON_STOP:
            break
    return output


def without_bad_words(tokens, output, words):
    """Returns those of `tokens` that do not complete one of `words`, which are lists of ids."""
    return [t for t in tokens if not any([*output, t][-len(word) :] == word for word in words)]
