// Learns whether film reviews are for or against, with a bidirectional GRU on several replicas.

#include <shardloop/file_system.h>
#include <shardloop/keras.h>
#include <shardloop/recurrent.h>
#include <shardloop/shardloop.h>
#include <shardloop/text.h>

#include <algorithm>
#include <cstdio>
#include <random>
#include <stdexcept>
#include <string>
#include <utility>
#include <vector>

#include "flags.h"

namespace sl = shardloop;

namespace {

constexpr const char* kUsage =
    "usage: sentiment --data DIR [--epochs N] [--cores N] [--seed N]\n"
    "  --data    a folder of neg/*.txt and pos/*.txt, such as NLTK's movie_reviews\n"
    "  --epochs  passes over the training set (10)\n"
    "  --cores   replicas, which share each batch of 64 (8)\n"
    "  --seed    for the initial weights and the order of the reviews (1)\n";

constexpr std::int64_t kVocabulary = 30000;
constexpr std::int64_t kLongestReview = 512;

sl::keras::Data read_reviews(const Flags& flags) {
  std::vector<std::pair<std::string, std::int32_t>> files;
  for (const std::int32_t label : {0, 1}) {
    const std::string pattern = flags.data + (label == 0 ? "/neg" : "/pos") + "/*.txt";
    const std::vector<std::string> found = sl::glob(pattern);
    if (found.empty()) throw std::invalid_argument("no file matches " + pattern);
    for (const std::string& path : found) files.emplace_back(path, label);
  }
  std::ranges::shuffle(files, std::mt19937_64(flags.seed));
  std::vector<std::string> texts;
  std::vector<std::int32_t> labels;
  for (const auto& [path, label] : files) {
    texts.push_back(sl::read_file(path));
    labels.push_back(label);
  }

  sl::Tokenizer tokenizer({.num_words = kVocabulary});
  tokenizer.fit(texts);
  const std::vector<sl::WordNumbers> reviews = tokenizer.encode(texts);
  std::int64_t longest = 1;
  for (const sl::WordNumbers& review : reviews) longest = std::max(longest, std::ssize(review));
  return {sl::pad_sequences(reviews, {.length = std::min(longest, kLongestReview)}),
          sl::Tensor::of(labels)};
}

sl::Results network(const sl::Value& words, bool /*training*/) {
  const sl::Value vectors = sl::embedding(words, kVocabulary, 128);
  const sl::Value sequence =
      sl::recurrent(vectors, 256, {.return_sequences = true, .bidirectional = true});
  return sl::dense(sl::reduce_mean(sequence, 1), 2);
}

void train(const Flags& flags) {
  using sl::keras::Measure;
  sl::keras::Model model(network,
                         {.loss = {Measure::kSparseCategoricalCrossentropy, {.from_logits = true}},
                          .metrics = {Measure::kSparseCategoricalAccuracy},
                          .replicas = flags.cores,
                          .seed = flags.seed});
  const std::vector<sl::keras::Logs> history = model.fit(
      read_reviews(flags), {.batch_size = 64, .epochs = flags.epochs, .validation_split = 0.2});
  double best = 0;
  for (const sl::keras::Logs& logs : history) {
    best = std::max(best, logs["val_sparse_categorical_accuracy"]);
  }
  std::printf("best validation accuracy: %.4f\n", best);
}

}  // namespace

int main(int argc, char** argv) try {
  const Flags flags = parse_flags({argv + 1, argv + argc});
  if (flags.help) return std::fputs(kUsage, stdout) < 0 ? 1 : 0;
  train(flags);
} catch (const std::exception& error) {
  std::fprintf(stderr, "sentiment: %s\n", error.what());
  return 1;
}
