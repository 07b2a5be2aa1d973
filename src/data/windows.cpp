// Stages that collect elements into windows, each of which becomes a dataset.

#include <algorithm>
#include <map>
#include <utility>

#include "data/function.h"
#include "data/items.h"
#include "data/nesting.h"

namespace shardloop {
namespace data {
namespace {

class Slider final : public Stream {
 public:
  Slider(StreamPtr input, std::int64_t span, std::int64_t shift, std::int64_t stride, bool drops)
      : input_(std::move(input)), span_(span), shift_(shift), stride_(stride), drops_(drops) {}

  bool next(Item& item, const Patience& patience) override {
    patience.check();
    while (std::ssize(held_) < span_ && pull(input_, item, patience)) {
      if (gap_ > 0) {
        --gap_;
      } else {
        held_.push_back(std::move(item));
      }
    }
    const std::int64_t count = std::ssize(held_);
    if (count == 0 || (drops_ && count < span_)) return false;
    std::vector<Item> spaced;
    for (std::int64_t i = 0; stride_ > 1 && i <= (count - 1) / stride_; ++i) {
      spaced.push_back(held_[i * stride_]);
    }
    item = pack_items(stride_ > 1 ? spaced : held_);
    held_.erase(held_.begin(), held_.begin() + std::min(shift_, count));
    gap_ = std::max<std::int64_t>(shift_ - count, 0);
    return true;
  }

 private:
  StreamPtr input_;
  std::int64_t span_;
  std::int64_t shift_;
  std::int64_t stride_;
  bool drops_;
  std::vector<Item> held_;
  std::int64_t gap_ = 0;  // Elements to pass over before the next window.
};

// Each element is a key, and then a packed window.
class Grouper final : public Stream {
 public:
  Grouper(Calls keys, Caller size) : keys_(std::move(keys)), size_(std::move(size)) {}

  bool next(Item& item, const Patience& patience) override {
    for (Item key; keys_.next(item, key, patience);) {
      const auto group = groups_.try_emplace(key[0].item<std::int64_t>()).first;
      group->second.push_back(std::move(item));
      if (std::ssize(group->second) >= size_for(group->first, patience)) return give(group, item);
    }
    return !groups_.empty() && give(groups_.begin(), item);
  }

 private:
  using Groups = std::map<std::int64_t, std::vector<Item>>;

  std::int64_t size_for(std::int64_t key, const Patience& patience) {
    if (const auto found = sizes_.find(key); found != sizes_.end()) return found->second;
    const auto size = size_({integer_scalar(key)}, key, patience)[0].item<std::int64_t>();
    if (size < 1) invalid("a window's size must be at least 1, but is {} for key {}", size, key);
    return sizes_[key] = size;
  }

  bool give(Groups::iterator group, Item& item) {
    item = pack_items(group->second);
    item.insert(item.begin(), integer_scalar(group->first));
    groups_.erase(group);
    return true;
  }

  Calls keys_;
  Caller size_;
  Groups groups_;
  std::map<std::int64_t, std::int64_t> sizes_;
};

}  // namespace

Dataset packed_windows(const Dataset& input, const Operand& size, const WindowOptions& options) {
  StageBuilder builder(input);
  const Count length = builder.count(size, "size", 1);
  const Count shift = builder.count(options.shift.value_or(size), "shift", 1);
  const Count stride = builder.count(options.stride, "stride", 1);
  const Count drops = builder.count(options.drop_remainder, "drop_remainder");
  const auto span_of = [](std::int64_t count, std::int64_t step) {
    std::int64_t span = 0;
    if (__builtin_mul_overflow(count - 1, step, &span) || span == INT64_MAX) {
      invalid("a window of {} elements, {} apart, is too long", count, step);
    }
    return span + 1;
  };
  builder.stage.specs = packed_specs(input.specs());
  if (input.cardinality() < 0) {
    builder.stage.cardinality = input.cardinality();
  } else if (length.known() && shift.known() && stride.known() && drops.known()) {
    const std::int64_t least = drops.known() != 0 ? span_of(*length.known(), *stride.known()) : 1;
    const std::int64_t room = input.cardinality() - least;
    builder.stage.cardinality = room < 0 ? 0 : room / *shift.known() + 1;
  }
  return builder.finish([=, source = builder.input](const Scope& scope) {
    return std::make_unique<Slider>(source->open(scope),
                                    span_of(length.get(scope), stride.get(scope)), shift.get(scope),
                                    stride.get(scope), drops.get(scope) != 0);
  });
}

Dataset unpacked(const std::vector<Operand>& packed, const ComponentSpecs& specs) {
  StageBuilder builder;
  const Arguments arguments = builder.arguments(packed);
  builder.stage.specs = specs;
  if (arguments.size() != 2 * specs.size()) invalid("this is not a window");
  return builder.finish([arguments, specs](const Scope& scope) {
    return stream_of([specs, items = unpack_items(values_of(arguments, scope)),
                      index = std::size_t{0}](Item& item, const Patience& patience) mutable {
      patience.check();
      if (index == items.size()) return false;
      item = std::move(items[index++]);
      expect_fit(specs, item);
      return true;
    });
  });
}

}  // namespace data

Dataset Dataset::flat_map_windows(const Operand& size,
                                  const std::function<Dataset(const Dataset&)>& reduce,
                                  const WindowOptions& options) const {
  if (!reduce) invalid("a function of a window is needed");
  return data::packed_windows(*this, size, options).flat_map([&](const std::vector<Value>& packed) {
    return reduce(data::unpacked({packed.begin(), packed.end()}, specs()));
  });
}

Dataset Dataset::group_by_window(
    const std::function<Value(const std::vector<Value>&)>& key,
    const std::function<Value(const Value&)>& size,
    const std::function<Dataset(const Value&, const Dataset&)>& reduce) const {
  if (!key || !size || !reduce) invalid("grouping needs all three of its functions");
  data::StageBuilder builder(*this);
  const ComponentSpec scalar{DType::kInt64, {}};
  const data::FunctionPtr key_of = trace(builder, "key", specs(), key);
  const data::FunctionPtr size_of =
      trace(builder, "window_size", {scalar}, [&](const auto& keys) { return size(keys[0]); });
  expect_scalar_result(*key_of, DType::kInt64, "the function for keys");
  expect_scalar_result(*size_of, DType::kInt64, "the function for a window's size");
  builder.stage.specs = data::packed_specs(specs());
  builder.stage.specs.insert(builder.stage.specs.begin(), scalar);
  const Dataset groups =
      builder.finish([input = builder.input, key_of, size_of](const data::Scope& scope) {
        return std::make_unique<data::Grouper>(data::Calls(input->open(scope), key_of, scope),
                                               data::Caller(size_of, scope));
      });
  return groups.flat_map([&](const std::vector<Value>& group) {
    return reduce(group[0], data::unpacked({group.begin() + 1, group.end()}, specs()));
  });
}

}  // namespace shardloop
