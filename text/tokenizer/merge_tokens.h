// Joins the added tokens of tokenizer.json with those that only the files beside it name.
#ifndef SHARDWELL_TEXT_TOKENIZER_MERGE_TOKENS_H_
#define SHARDWELL_TEXT_TOKENIZER_MERGE_TOKENS_H_

#include <map>

#include "base/types.h"
#include "text/tokenizer/bpe.h"
#include "text/tokenizer/tokenizer_config.h"

namespace shardwell {

using TokensById = std::map<TokenId, TokenDefinition>;

// Returns all added tokens, with the ids that transformers gives them. `tokens` are those of
// tokenizer.json. It logs a warning if a token gets another id than a file says.
TokensById MergeAddedTokens(TokensById tokens, const TokenizerConfig& config, const Bpe& bpe);

}  // namespace shardwell

#endif  // SHARDWELL_TEXT_TOKENIZER_MERGE_TOKENS_H_
