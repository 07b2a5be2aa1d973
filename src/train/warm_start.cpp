#include "shardloop/warm_start.h"

#include <unordered_map>
#include <vector>

#include "core/errors.h"
#include "core/shapes.h"
#include "graph/scopes.h"
#include "io/line_reader.h"
#include "ops/restore_ops.h"
#include "shardloop/ops.h"

namespace shardloop {
namespace {

std::vector<std::string> first_words_in(const std::string& path,
                                        std::optional<std::int64_t> count) {
  if (count.value_or(0) < 0) invalid("{}: a vocabulary cannot have {} words", path, *count);
  std::vector<std::string> words;
  for (io::LineReader reader(path); std::ssize(words) != count;) {
    const std::optional<std::string_view> line = reader.next();
    if (!line) break;
    if (line->empty()) invalid("{}, line {}: it is empty", path, reader.count());
    words.emplace_back(*line);
  }
  if (std::ssize(words) < count) {
    invalid("{}: the vocabulary's size is {}, but there are {} lines", path, *count, words.size());
  }
  return words;
}

// For each new word and bucket, its place in the old vocabulary, or -1.
Dims places_in_old_vocabulary(const VocabularyChange& change) {
  const std::vector<std::string> old_words = first_words_in(change.old_file, change.old_size);
  std::unordered_map<std::string_view, std::int64_t> old_places;
  for (const std::string& word : old_words) {
    if (old_places.emplace(word, old_places.size()).second) continue;
    invalid("{}, line {}: it repeats line {}", change.old_file, old_places.size() + 1,
            old_places.at(word) + 1);
  }
  Dims places;
  for (const std::string& word : first_words_in(change.new_file, change.new_size)) {
    const auto found = old_places.find(word);
    places.push_back(found == old_places.end() ? -1 : found->second);
  }
  places.resize(places.size() + change.buckets, -1);
  return places;
}

}  // namespace

void init_from_checkpoint(const KeyedVariable& variable, const std::string& path,
                          const VocabularyChange& change) {
  const Variable& target = variable.variable;
  const TensorPart part = variable.part.value_or(TensorPart{target.shape(), {0, 0}});
  const int axis = change.axis;
  if (axis != 0 && axis != 1) invalid("the words lie along axis 0 or 1, not {}", axis);
  if (part.whole.rank() != 2 || change.buckets < 0 || change.new_size < 1 ||
      part.whole[axis] - change.buckets != change.new_size) {
    invalid("{} has the shape {}, and so is no matrix with {} words and {} buckets along axis {}",
            target.name(), part.whole, change.new_size, change.buckets, axis);
  }
  const CheckpointReader reader(path);
  const std::optional<StoredTensor> stored = reader.find(variable.key);
  const bool is_matrix = stored && stored->shape.rank() == 2;
  const std::int64_t old_count = is_matrix ? stored->shape[axis] : part.whole[axis];
  const Shape old_shape = with_size(part.whole, axis, old_count);
  reader.expect({{variable.key, target.dtype(), old_shape}});

  // What has no old row takes the next of those that are appended to them.
  const Dims all = places_in_old_vocabulary(change);
  const std::int64_t first = part.offset[axis];
  Dims places(all.begin() + first, all.begin() + first + target.shape()[axis]);
  std::int64_t unknown = 0;
  std::int64_t buckets = 0;
  for (std::int64_t i = 0; i < std::ssize(places); ++i) {
    if (places[i] >= old_count) {
      invalid("{}, line {}: the stored {} has the shape {}, and so nothing for this word",
              change.old_file, places[i] + 1, variable.key, old_shape);
    }
    if (places[i] >= 0) continue;
    places[i] = old_count + unknown + buckets;
    ++(first + i < change.new_size ? unknown : buckets);
  }

  const Graph graph = target.graph();
  const graph::InRegion top(graph::Access::data(graph), nullptr);
  const NameScope scope(graph, target.name() + "/");
  Dims offset = part.offset;
  offset[axis] = 0;
  Attrs attrs{{"prefix", reader.prefix()},
              {"key", variable.key},
              {"dtype", target.dtype()},
              {"shape", with_size(target.shape(), axis, old_count)}};
  if (target.shape()[1 - axis] != old_shape[1 - axis]) {
    attrs.insert({{"whole", old_shape}, {"offset", offset}});
  }
  std::vector<Operand> pool{
      add_op(graph, ops::kRestoreOp, {}, std::move(attrs), "checkpoint_initializer").output(0)};
  const auto append = [&](std::int64_t count, bool as_column) {
    if (count == 0) return;
    const Shape wanted = with_size(target.shape(), axis, count);
    const Shape drawn = as_column ? Shape{wanted.elements(), 1} : wanted;
    pool.emplace_back(change.fresh
                          ? reshape(change.fresh(graph, drawn, target.dtype()), wanted.dims())
                          : zeros(graph, wanted.dims(), target.dtype()));
  };
  // These are the shapes that TensorFlow asks for, and an initialiser's scale may follow from them.
  append(unknown, true);
  append(buckets, false);
  target.set_initial_value(
      gather(pool.size() == 1 ? pool[0] : Operand(concat(pool, axis)), Tensor::of(places), axis));
}

}  // namespace shardloop
