// Stages that choose which elements come, and in what order, without changing them.

#include <algorithm>
#include <limits>
#include <string>
#include <unordered_set>
#include <utility>

#include "core/key.h"
#include "core/log.h"
#include "core/shapes.h"
#include "data/ahead.h"

namespace shardloop {

using data::Count;
using data::Item;
using data::Patience;
using data::pull;
using data::Scope;
using data::StageBuilder;
using data::stream_of;

namespace {

// Of a stage that keeps element `first` and every `stride`th after it.
std::int64_t strided_cardinality(std::int64_t total, std::int64_t first, std::int64_t stride) {
  if (total < 0) return total;
  return total <= first ? 0 : (total - first - 1) / stride + 1;
}

// Passes over `first` elements, and `gap` after each one given.
data::StreamPtr strided_stream(data::StreamPtr input, std::int64_t first, std::int64_t gap) {
  return stream_of(
      [input = std::move(input), left = first, gap](Item& item, const Patience& patience) mutable {
        for (; left > 0; --left) {
          if (!pull(input, item, patience)) return false;
        }
        const bool more = pull(input, item, patience);
        left = gap;
        return more;
      });
}

std::string identity_of(const Item& item) {
  Key key;
  for (const Tensor& tensor : item) key.add(tensor.shape()).add_elements(tensor);
  return key.bytes();
}

}  // namespace

Dataset Dataset::repeat(const Operand& count) const {
  StageBuilder builder(*this);
  const Count times = builder.count(count, "count");
  const std::int64_t each = cardinality();
  std::int64_t& total = builder.stage.cardinality;
  if (each == 0 || times.known() == 0) {
    total = 0;
  } else if (times.known() && (*times.known() < 0 || each < 0)) {
    total = *times.known() < 0 ? kInfiniteCardinality : each;
  } else if (!times.known() || __builtin_mul_overflow(each, *times.known(), &total)) {
    total = kUnknownCardinality;
  }
  return builder.finish([input = builder.input, times](const Scope& scope) {
    return stream_of([input, scope, limit = times.get(scope), begun = std::int64_t{0},
                      pass = data::StreamPtr(),
                      fruitful = true](Item& item, const Patience& patience) mutable {
      while (!pull(pass, item, patience)) {
        // Repeating nothing for ever would never return.
        if (begun == limit || (limit < 0 && !fruitful)) return false;
        patience.check();
        fruitful = false;
        pass = input->open(scope.branch(begun++));
      }
      fruitful = true;
      return true;
    });
  });
}

Dataset Dataset::take(const Operand& count) const {
  StageBuilder builder(*this);
  const Count most = builder.count(count, "count");
  if (const auto known = most.known(); known && cardinality() != kUnknownCardinality) {
    const bool all = *known < 0 || (cardinality() >= 0 && cardinality() < *known);
    builder.stage.cardinality = all ? cardinality() : *known;
  }
  return builder.finish([input = builder.input, most](const Scope& scope) {
    return stream_of([stream = input->open(scope), left = most.get(scope)](
                         Item& item, const Patience& patience) mutable {
      if (left == 0 || !pull(stream, item, patience)) return false;
      if (left > 0) --left;
      return true;
    });
  });
}

Dataset Dataset::skip(const Operand& count) const {
  StageBuilder builder(*this);
  const Count first = builder.count(count, "count");
  if (const auto known = first.known()) {
    builder.stage.cardinality = *known < 0 ? 0 : strided_cardinality(cardinality(), *known, 1);
  }
  return builder.finish([input = builder.input, first](const Scope& scope) {
    const std::int64_t skipped = first.get(scope);
    return strided_stream(skipped < 0 ? nullptr : input->open(scope), skipped, 0);
  });
}

Dataset Dataset::shard(const Operand& count, const Operand& index) const {
  StageBuilder builder(*this);
  const Count shards = builder.count(count, "num_shards", 1);
  const Count own = builder.count(index, "index", 0);
  const auto check = [](std::int64_t total, std::int64_t number) {
    if (number >= total) invalid("there is no shard {} among {}", number, total);
  };
  if (shards.known() && own.known()) {
    check(*shards.known(), *own.known());
    builder.stage.cardinality = strided_cardinality(cardinality(), *own.known(), *shards.known());
  }
  return builder.finish([input = builder.input, shards, own, check](const Scope& scope) {
    check(shards.get(scope), own.get(scope));
    return strided_stream(input->open(scope), own.get(scope), shards.get(scope) - 1);
  });
}

Dataset Dataset::shuffle(const Operand& buffer_size, const ShuffleOptions& options) const {
  StageBuilder builder(*this);
  const Count size = builder.count(buffer_size, "buffer_size");
  const auto capacity = [](std::int64_t given) {
    if (given == kUnknownCardinality) return std::numeric_limits<std::int64_t>::max();
    if (given < 1) invalid("'buffer_size' must be at least 1, not {}", given);
    return given;
  };
  if (size.known()) capacity(*size.known());
  const data::Seeding seeding = builder.seeding(options);
  builder.stage.cardinality = cardinality();
  return builder.finish([input = builder.input, size, capacity, seeding](const Scope& scope) {
    return stream_of([stream = input->open(scope), most = capacity(size.get(scope)),
                      seed = seeding.get(scope), draws = std::uint64_t{0},
                      buffer = std::vector<Item>()](Item& item, const Patience& patience) mutable {
      patience.check();
      while (std::ssize(buffer) < most && pull(stream, item, patience)) {
        buffer.push_back(std::move(item));
      }
      if (buffer.empty()) return false;
      std::swap(buffer[data::mix(seed, draws++) % buffer.size()], buffer.back());
      item = std::move(buffer.back());
      buffer.pop_back();
      return true;
    });
  });
}

Dataset Dataset::unique() const {
  StageBuilder builder(*this);
  return builder.finish([input = builder.input](const Scope& scope) {
    return stream_of([stream = input->open(scope), seen = std::unordered_set<std::string>()](
                         Item& item, const Patience& patience) mutable {
      while (pull(stream, item, patience)) {
        if (seen.insert(identity_of(item)).second) return true;
      }
      return false;
    });
  });
}

Dataset Dataset::ignore_errors(bool log) const {
  StageBuilder builder(*this);
  return builder.finish([input = builder.input, log](const Scope& scope) {
    return stream_of(
        [stream = input->open(scope), log](Item& item, const Patience& patience) mutable {
          for (;;) {
            try {
              return pull(stream, item, patience);
            } catch (const Error& error) {
              if (error.code() == ErrorCode::kCancelled || patience.is_over()) throw;
              if (log) log_warning("ignoring an error in a dataset: {}", error.what());
            }
          }
        });
  });
}

Dataset Dataset::prefetch(const Operand& count) const {
  StageBuilder builder(*this);
  const Count size = builder.tunable(count, "buffer_size", 0);
  builder.stage.cardinality = cardinality();
  return builder.finish([input = builder.input, size](const Scope& scope) {
    const std::int64_t given = size.get(scope);
    if (given == 0) return input->open(scope);
    return read_ahead(input->open(scope), given, scope);
  });
}

Dataset Dataset::with_specs(const ComponentSpecs& specs) const {
  data::check_sparse(specs);
  data::expect_compatible(specs, this->specs());
  StageBuilder builder(*this);
  for (std::size_t i = 0; i < specs.size(); ++i) {
    ComponentSpec& own = builder.stage.specs[i];
    own = {own.dtype, merge_shapes(own.shape, specs[i].shape), specs[i].sparse};
  }
  if (builder.stage.specs == this->specs()) return *this;
  builder.stage.cardinality = cardinality();
  return builder.finish([input = builder.input, specs](const Scope& scope) {
    return stream_of(
        [stream = input->open(scope), specs](Item& item, const Patience& patience) mutable {
          if (!pull(stream, item, patience)) return false;
          data::expect_fit(specs, item);
          return true;
        });
  });
}

Dataset Dataset::with_cardinality(const Operand& count) const {
  StageBuilder builder(*this);
  const Count total = builder.count(count, "cardinality", kInfiniteCardinality);
  builder.stage.cardinality = total.known().value_or(kUnknownCardinality);
  return builder.finish([input = builder.input, total](const Scope& scope) {
    return stream_of([stream = input->open(scope), wanted = total.get(scope),
                      seen = std::int64_t{0},
                      failed = false](Item& item, const Patience& patience) mutable {
      if (failed) return false;
      const bool more = pull(stream, item, patience);
      failed = more == (seen == wanted);
      if (failed) {
        fail(ErrorCode::kFailedPrecondition,
             "the dataset was said to have {} elements, but has {}{}",
             wanted < 0 ? "endless" : std::to_string(wanted), more ? "more than " : "", seen);
      }
      ++seen;
      return more;
    });
  });
}

}  // namespace shardloop
