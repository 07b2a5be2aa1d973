// Stages that make a dataset of each element. The function gives that dataset's operands.

#include <algorithm>
#include <deque>
#include <exception>
#include <thread>
#include <utility>

#include "data/ahead.h"
#include "data/function.h"
#include "data/nesting.h"

namespace shardloop {
namespace data {
namespace {

struct Interleaving {
  StagePtr input;
  FunctionPtr function;
  StagePtr inner;
  Count cycle_length;
  Count block_length;
  Count parallel_calls;
  bool deterministic = true;
};

class Interleave final : public Stream {
 public:
  Interleave(const Interleaving& how, const Scope& scope)
      : inner_(how.inner),
        scope_(scope),
        calls_(how.input->open(scope), how.function, scope),
        length_(how.cycle_length.get(scope)),
        block_(how.block_length.get(scope)),
        threads_(how.parallel_calls.get(scope)),
        deterministic_(how.deterministic) {
    if (length_ == kAutotune) length_ = cpu_count();
    threads_ = std::min({threads_ == kAutotune ? length_ : threads_, length_, kMaxThreads});
  }

  bool next(Item& item, const Patience& patience) override {
    for (std::int64_t unready = 0; !ended_ || open_ > 0 || !opened_.empty();) {
      if (is_parallel()) work_ahead(patience);
      if (turn_ == cycle_.size()) cycle_.emplace_back();
      Member& member = cycle_[turn_];
      if (member.stream == nullptr) {
        if (!fill(member, patience)) end_turn();
      } else if (!deterministic_ && !member.stream->ready()) {
        end_turn();
        if (++unready % length_ == 0) std::this_thread::sleep_for(std::chrono::microseconds(100));
        patience.check();
      } else if (read(member, item, patience)) {
        if (++given_ == block_) end_turn();
        return true;
      } else {
        busy_ -= std::exchange(member.ahead, false) ? 1 : 0;
        --open_;
        end_turn();
      }
    }
    return false;
  }

 private:
  struct Member {
    StreamPtr stream;
    bool ahead = false;
    /// In place of a stream that could not be made, until its turn comes.
    std::exception_ptr error;
  };

  bool is_parallel() const {
    return threads_ > 0 && (inner_->traits.calls_back || pace_.is_slow());
  }

  void end_turn() {
    given_ = 0;
    ++turn_;
    // The cycle grows as it is filled, so its length costs nothing.
    if (std::cmp_equal(turn_, length_) || (turn_ == cycle_.size() && ended_ && opened_.empty())) {
      turn_ = 0;
    }
  }

  void open_next(const Patience& patience) {
    try {
      Item item;
      Item operands;
      ended_ = !calls_.next(item, operands, patience);
      if (ended_) return;
      opened_.push_back(
          {inner_->open(scope_.nested(inner_->captures, std::move(operands), count_++))});
    } catch (...) {
      if (patience.is_over()) throw;
      opened_.push_back({.error = std::current_exception()});
    }
  }

  bool fill(Member& member, const Patience& patience) {
    if (opened_.empty() && !ended_) open_next(patience);
    if (opened_.empty()) return false;
    member = std::move(opened_.front());
    opened_.pop_front();
    if (member.error) std::rethrow_exception(std::exchange(member.error, nullptr));
    ++open_;
    return true;
  }

  bool read(Member& member, Item& item, const Patience& patience) {
    if (threads_ == 0 || is_parallel()) return pull(member.stream, item, patience);
    const auto start = Pace::Clock::now();
    const bool more = pull(member.stream, item, patience);
    pace_.note(start);
    return more;
  }

  // Gives spare threads to the datasets in the cycle, and then to those that will join it.
  void work_ahead(const Patience& patience) {
    const auto start = [&](Member& member) {
      if (busy_ == threads_ || member.ahead || member.stream == nullptr) return;
      member.stream = read_ahead(std::move(member.stream), kAutotune, scope_);
      member.ahead = true;
      ++busy_;
      member.stream->ready();
    };
    if (busy_ == threads_) return;
    while (!ended_ && open_ + std::ssize(opened_) < threads_) open_next(patience);
    std::ranges::for_each(cycle_, start);
    std::ranges::for_each(opened_, start);
  }

  StagePtr inner_;
  Scope scope_;
  Calls calls_;
  std::int64_t length_;
  std::int64_t block_;
  std::int64_t threads_;
  bool deterministic_;

  std::vector<Member> cycle_;
  std::deque<Member> opened_;
  std::size_t turn_ = 0;
  std::int64_t given_ = 0;  // In this turn.
  std::int64_t open_ = 0;   // Members of the cycle that have a stream.
  std::int64_t busy_ = 0;   // Streams that have a thread.
  std::uint64_t count_ = 0;
  bool ended_ = false;
  Pace pace_;
};

}  // namespace

std::vector<Value> captures_of(const Dataset& dataset) {
  return graph::Access::values(Access::data(dataset).stage->captures);
}

Dataset rebound(const Dataset& dataset, const std::vector<Operand>& values) {
  StageBuilder builder;
  const StagePtr inner = builder.use_nested(dataset);
  const Arguments arguments = builder.arguments(values);
  const auto fits = [](const Argument& argument, graph::Edge capture) {
    return argument.info.dtype == capture.info().dtype &&
           argument.info.shape.is_compatible_with(capture.info().shape);
  };
  if (!std::ranges::equal(arguments, inner->captures, fits)) {
    invalid("these tensors are not the ones that the dataset was made of");
  }
  builder.stage.specs = inner->specs;
  builder.stage.cardinality = inner->cardinality;
  return builder.finish([inner, arguments](const Scope& scope) {
    return inner->open(scope.nested(inner->captures, values_of(arguments, scope), 0));
  });
}

}  // namespace data

Dataset Dataset::interleave(const Expansion& function, const InterleaveOptions& options) const {
  if (!function) invalid("a function that makes a dataset is needed");
  data::StageBuilder builder(*this);
  data::Interleaving how{
      .input = builder.input,
      .cycle_length = builder.tunable(options.cycle_length, "cycle_length", 1),
      .block_length = builder.count(options.block_length, "block_length", 1),
      .parallel_calls = builder.tunable(options.parallel_calls, "num_parallel_calls", 0),
      .deterministic = options.deterministic};
  how.function = trace(builder, "interleave", specs(), [&](const std::vector<Value>& element) {
    const Dataset inner = function(element);
    how.inner = builder.use_nested(inner);
    return data::captures_of(inner);
  });
  // Without threads, none is ever worth passing over.
  how.deterministic = how.deterministic || how.parallel_calls.known() == 0;
  builder.stage.specs = how.inner->specs;
  return builder.finish(
      [how](const data::Scope& scope) { return std::make_unique<data::Interleave>(how, scope); });
}

Dataset Dataset::flat_map(const Expansion& function) const {
  return interleave(function, {.cycle_length = 1});
}

}  // namespace shardloop
