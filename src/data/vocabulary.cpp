#include "data/vocabulary.h"

#include <algorithm>
#include <functional>
#include <numeric>
#include <utility>

#include "core/errors.h"

namespace shardloop {
namespace data {

WordCounter::WordCounter(std::vector<WordCount> counts) : counts_(std::move(counts)) {
  for (std::size_t i = 0; i < counts_.size(); ++i) entries_.emplace(counts_[i].word, Entry{i});
}

void WordCounter::add_text(const Words& words) {
  ++texts_;
  for (const std::string& word : words) {
    const auto [found, is_new] = entries_.try_emplace(word, Entry{counts_.size()});
    if (is_new) counts_.push_back({word});
    WordCount& count = counts_[found->second.position];
    ++count.uses;
    if (std::exchange(found->second.last_text, texts_) != texts_) ++count.texts;
  }
}

std::vector<std::int64_t> WordCounter::ranking() const {
  std::vector<std::int64_t> order(counts_.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater(), [&](std::int64_t i) { return counts_[i].uses; });
  return order;
}

WordNumbers number_words(const Words& words,
                         FunctionRef<std::optional<std::int64_t>(const std::string&)> find,
                         std::int64_t limit, std::optional<std::int64_t> unknown) {
  WordNumbers numbers;
  for (const std::string& word : words) {
    std::optional<std::int64_t> number = find(word);
    if (!number || (limit > 0 && *number >= limit)) number = unknown;
    if (number) numbers.push_back(*number);
  }
  return numbers;
}

PaddedRows place_rows(const std::vector<std::int64_t>& lengths,
                      const PadSequencesOptions& options) {
  PaddedRows padded{options.length.value_or(lengths.empty() ? 0 : std::ranges::max(lengths))};
  if (padded.length < 0) invalid("sequences cannot be padded to a length of {}", padded.length);
  for (const std::int64_t length : lengths) {
    const std::int64_t count = std::min(length, padded.length);
    padded.rows.push_back({.from = options.cut_end ? 0 : length - count,
                           .to = options.pad_end ? 0 : padded.length - count,
                           .count = count});
  }
  return padded;
}

}  // namespace data

Tokenizer::Tokenizer(TokenizerOptions options) : options_(std::move(options)) {}

void Tokenizer::fit(const std::vector<std::string>& texts) {
  data::WordCounter counter(counts_);
  for (const std::string& text : texts) counter.add_text(split_words(text, options_.words));
  counts_ = counter.counts();
  std::int64_t number = 0;
  if (options_.oov_token) numbers_[*options_.oov_token] = ++number;
  for (const std::int64_t i : counter.ranking()) numbers_[counts_[i].word] = ++number;
}

std::vector<WordNumbers> Tokenizer::encode(const std::vector<std::string>& texts) const {
  const auto find = [&](const std::string& word) {
    const auto found = numbers_.find(word);
    return found == numbers_.end() ? std::nullopt : std::optional(found->second);
  };
  const auto unknown = options_.oov_token ? find(*options_.oov_token) : std::nullopt;
  std::vector<WordNumbers> sequences;
  sequences.reserve(texts.size());
  for (const std::string& text : texts) {
    sequences.push_back(
        data::number_words(split_words(text, options_.words), find, options_.num_words, unknown));
  }
  return sequences;
}

Tensor pad_sequences(const std::vector<WordNumbers>& sequences,
                     const PadSequencesOptions& options) {
  std::vector<std::int64_t> lengths(sequences.size());
  std::ranges::transform(sequences, lengths.begin(), std::ranges::ssize);
  const data::PaddedRows padded = data::place_rows(lengths, options);
  Tensor result(DType::kInt32, {std::ssize(sequences), padded.length});
  const auto elements = result.data<std::int32_t>();
  std::ranges::fill(elements, options.value);
  for (std::int64_t row = 0; row < std::ssize(sequences); ++row) {
    const auto [from, to, count] = padded.rows[row];
    for (std::int64_t i = 0; i < count; ++i) {
      const std::int64_t number = sequences[row][from + i];
      if (!std::in_range<std::int32_t>(number)) {
        invalid("{}, in sequence {}, does not fit int32", number, row);
      }
      elements[row * padded.length + to + i] = static_cast<std::int32_t>(number);
    }
  }
  return result;
}

}  // namespace shardloop
