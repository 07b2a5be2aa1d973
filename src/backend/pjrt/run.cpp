// One run of an executable. The host goes ahead of the devices for as long as it needs nothing from
// them.

#include <algorithm>
#include <chrono>
#include <limits>
#include <utility>

#include "backend/pjrt/executable.h"
#include "backend/pjrt/home.h"
#include "core/errors.h"
#include "core/recorder.h"
#include "core/tensors.h"

namespace shardloop::pjrt {
namespace {

// Long enough to hide the host's part, and short enough to stop after.
std::int32_t next_burst_length(std::int32_t length, std::chrono::steady_clock::duration took) {
  using std::chrono::milliseconds;
  constexpr std::int32_t kLongest = std::numeric_limits<std::int32_t>::max() / 16;
  if (took > milliseconds(400)) return std::max(length / 2, 1);
  if (took > milliseconds(80) || length > kLongest) return length;
  return length * (took > milliseconds(10) ? 2 : 8);
}

}  // namespace

class Executable::Run {
 public:
  Run(const Executable& owner, std::span<graph::Cell* const> cells, Surroundings& surroundings)
      : owner_(owner),
        program_(owner.program_),
        cells_(cells),
        surroundings_(surroundings),
        poll_{&surroundings},
        values_(owner.register_count_) {
    for (std::size_t slot = 0; slot < cells.size(); ++slot) {
      homes_.push_back(&Home::of(*cells[slot], program_.state[slot].name));
      current_.push_back(homes_.back()->read());
    }
  }

  std::vector<Tensor> fetch(std::span<std::byte* const> feeds) {
    Arrays arguments;
    for (std::size_t i = 0; i < feeds.size(); ++i) {
      const ir::Type& type = program_.type(program_.main.params[i]);
      const Tensor feed = Tensor::wrap(type.dtype, type.shape, {std::shared_ptr<void>(), feeds[i]});
      arguments.push_back(std::make_shared<Array>(type, feed, true));
    }
    arguments.insert(arguments.end(), current_.begin(), current_.end());
    Arrays results = run(owner_.main_, std::move(arguments));
    results.resize(program_.fetch_count());
    await(results);
    settle();
    std::vector<Tensor> tensors;
    tensors.reserve(results.size());
    for (const ArrayPtr& result : results) {
      const Tensor tensor = result->boxes(poll_)[0].tensor();
      tensors.push_back(result.use_count() > 1 || result->is_borrowed() ? tensor.clone() : tensor);
    }
    return tensors;
  }

 private:
  struct Poller {
    void operator()() const { surroundings->poll(); }
    Surroundings* surroundings;
  };

  /// The next step's input, copied while the devices work on this one's.
  struct Ahead {
    std::int64_t mark = 0;
    Arrays arrays;
  };

  ArrayPtr& place_of(ir::ValueId value) { return values_[owner_.registers_[value]]; }
  const ArrayPtr& value(ir::ValueId id) {
    return owner_.registers_[id] >= 0 ? place_of(id) : owner_.constants_.at(id);
  }
  Arrays values(const ir::ValueIds& ids) {
    Arrays arrays;
    arrays.reserve(ids.size());
    for (const ir::ValueId id : ids) arrays.push_back(value(id));
    return arrays;
  }
  void define(const ir::ValueIds& ids, Arrays arrays) {
    for (std::size_t i = 0; i < ids.size(); ++i) place_of(ids[i]) = std::move(arrays[i]);
  }
  void drop(const ir::ValueIds& ids) {
    for (const ir::ValueId id : ids) place_of(id) = nullptr;
  }
  Arrays consume(const Step& step) {
    Arrays arrays = values(step.block.params);
    drop(step.consumed);
    return arrays;
  }

  Arrays run(const Routine& routine, Arrays arguments) {
    define(routine.params, std::move(arguments));
    drop(routine.unused_params);
    for (const Step& step : routine.steps) {
      Arrays results = run(step);
      // The old values are gone, so these come first: a failed check has left them as they were.
      for (const bool is_guarded : {true, false}) {
        for (const auto& [result, slot] : step.writes) {
          if ((step.aliases[result] >= 0) == is_guarded) write(slot, results[result], is_guarded);
        }
      }
      define(step.block.results, std::move(results));
      drop(step.finished);
      if (step.kind == Step::Kind::kHost && step.has_effect) see_other_writes();
      if (step.kind == Step::Kind::kDevice) look_for_failure();
    }
    Arrays results = values(routine.results);
    drop(routine.finished);
    for (std::size_t i = 0; i < results.size(); ++i) {
      if (routine.result_slots[i] != kNoSlot) write(routine.result_slots[i], results[i], false);
    }
    return results;
  }

  Arrays run(const Step& step) {
    switch (step.kind) {
      case Step::Kind::kDevice: return run_on_devices(step);
      case Step::Kind::kHost: return run_on_host(step);
      case Step::Kind::kWhile: return run_loop(step);
      case Step::Kind::kIf: {
        const bool holds = on_host(value(step.block.params[0])).item<bool>();
        return run(step.routines[holds ? 0 : 1], consume(step));
      }
      case Step::Kind::kPush: {
        const Arrays operands = consume(step);
        return {Array::pushed(operands[0], operands[1])};
      }
      case Step::Kind::kRow: break;
    }
    const Arrays operands = consume(step);
    const auto index = on_host(operands[1]).item<std::int64_t>();
    return {operands[0]->row(index, program_.type(step.block.results[0]), poll_)};
  }

  Arrays run_loop(const Step& step) {
    using Clock = std::chrono::steady_clock;
    std::atomic<std::int32_t>& burst_length = owner_.compiled_[step.index].burst_length;
    Arrays carried = consume(step);
    ++loop_depth_;
    for (bool goes_on = on_host(carried[0]).item<bool>(); goes_on;) {
      poll_();
      const std::int32_t length = burst_length;
      const Clock::time_point began = Clock::now();
      if (step.in_bursts) {
        carried.push_back(
            std::make_shared<Array>(ir::Type{DType::kInt32, Shape()}, Tensor::scalar(length)));
      }
      carried = run(step.routines[0], std::move(carried));
      goes_on = on_host(carried[0]).item<bool>();
      if (step.in_bursts && goes_on) burst_length = next_burst_length(length, Clock::now() - began);
    }
    if (--loop_depth_ == 0) infeed_step_ = nullptr;
    return carried;
  }

  // Variables

  void write(int slot, const ArrayPtr& array, bool is_guarded) {
    if (array == current_[slot]) return;
    if (!is_guarded) settle();
    current_[slot] = array;
    homes_[slot]->write(array);
  }

  // Others may have had the variables while an effect ran.
  void see_other_writes() {
    for (int slot = 0; slot < std::ssize(homes_); ++slot) {
      const ArrayPtr newest = homes_[slot]->read();
      if (newest == current_[slot]) continue;
      for (const auto& [id, version_of] : owner_.placement_.versions) {
        if (version_of == slot && owner_.registers_[id] >= 0 && place_of(id) == current_[slot]) {
          place_of(id) = newest;
        }
      }
      current_[slot] = newest;
    }
  }

  /// A parameter that has an alias.
  struct Spent {
    int slot;
    bool is_current;
    /// Whether nothing but this step, and the variable itself, refers to its array.
    bool is_unshared;
  };

  Spent spent(const Step& step, int param) {
    const ir::ValueId id = step.block.params[param];
    const int slot = owner_.placement_.versions.at(id);
    const bool is_current = value(id) == current_[slot];
    return {slot, is_current, value(id).use_count() == (is_current ? 3 : 1)};
  }

  // Waiting

  // The status comes with them, since after a failed check they mean nothing.
  void await(const Arrays& arrays) {
    bool any_away = false;
    for (const ArrayPtr& array : arrays) any_away |= array->start_download();
    if (!any_away) return;
    if (status_ != nullptr) status_->start_download();
    read_ahead();
    settle();
  }

  Tensor on_host(const ArrayPtr& array) {
    await({array});
    return array->on_host(poll_);
  }

  // Throws if any check so far has failed.
  void settle() {
    if (status_ == nullptr) return;
    hlo::throw_if_failed(owner_.checks_, status_->on_host(poll_));
    status_ = watched_status_ = nullptr;
  }

  // Without waiting, so that a loop which needs nothing back still ends soon after a failure.
  void look_for_failure() {
    if (watched_status_ != nullptr && watched_status_->has_arrived()) {
      hlo::throw_if_failed(owner_.checks_, watched_status_->on_host(poll_));
      watched_status_ = nullptr;
    }
    if (watched_status_ != nullptr || status_ == nullptr) return;
    watched_status_ = status_;
    watched_status_->start_download();
  }

  // Devices

  const Compilation& compilation_of(Compiled& compiled, const Step& step) {
    std::call_once(compiled.started, [&] {
      compiled.compilation = owner_.client_.compile(compiled.module.text, owner_.spread_);
      compiled.module.text = {};
    });
    Completion& done = compiled.compilation->done;
    if (!done.is_done()) {
      const auto span = recorder::Span::of_compilation();
      done.wait(poll_);
    }
    try {
      done.expect_success(poll_);
    } catch (const Error& error) {
      throw_with_context(error,
                         fmt::format("the plugin could not compile the ops from {} on, whose text "
                                     "--dump-stablehlo shows",
                                     program_.origins[step.block.instrs[0]->origin]));
    }
    return *compiled.compilation;
  }

  std::vector<Buffers> arguments_of(const Step& step, const Compiled& compiled) {
    std::vector<Buffers> arguments;
    arguments.reserve(step.block.params.size() + compiled.constants.size() + 1);
    const auto add = [&](const ArrayPtr& array) {
      arguments.push_back(array->on_devices(owner_.client_, owner_.spread_, poll_));
    };
    for (const ir::ValueId param : step.block.params) add(value(param));
    for (const ArrayPtr& constant : compiled.constants) add(constant);
    if (owner_.passes_status_) add(status_ != nullptr ? status_ : owner_.no_failure_);
    return arguments;
  }

  Arrays run_on_devices(const Step& step) {
    Compiled& compiled = owner_.compiled_[step.index];
    const Compilation& compilation = compilation_of(compiled, step);
    if (!owner_.passes_status_) settle();
    const std::vector<Buffers> arguments = arguments_of(step, compiled);
    owner_.client_.keep_pace(poll_);

    // A launch that fails takes what was donated with it. One that runs out of memory does so the
    // first time, so then the host has the variables too, and the launch is awaited.
    const bool is_trial = !compiled.is_proven;
    Dims not_donated;
    std::vector<Home*> at_stake;
    for (const int alias : step.aliases) {
      if (alias < 0) continue;
      const Spent old = spent(step, alias);
      if (!old.is_unshared) {
        not_donated.push_back(alias);
      } else if (is_trial && old.is_current) {
        at_stake.emplace_back(homes_[old.slot])->bring_home(false, poll_);
      }
    }
    const std::size_t count = step.block.results.size();
    Launch launch;
    try {
      launch = owner_.client_.execute(compilation, arguments, not_donated,
                                      count + (compiled.module.gives_status ? 1 : 0));
      if (is_trial) launch.done->expect_success(poll_);
    } catch (...) {
      for (Home* home : at_stake) home->bring_home(true, poll_);
      throw;
    }
    compiled.is_proven = true;
    drop(step.consumed);

    const auto adopt = [&](std::size_t result, const ir::Type& type) {
      return std::make_shared<Array>(type, owner_.client_, owner_.spread_,
                                     std::move(launch.results[result]));
    };
    Arrays results(count);
    for (std::size_t i = 0; i < count; ++i) {
      results[i] = adopt(i, program_.type(step.block.results[i]));
    }
    if (compiled.module.gives_status) status_ = adopt(count, owner_.no_failure_->type());
    return results;
  }

  // The host

  void read_ahead() {
    if (infeed_step_ == nullptr || ahead_) return;
    std::vector<cpu::Host::Item> items;
    const auto mark = surroundings_.peek(owner_.compiled_[infeed_step_->index].infeed_cores, items);
    if (!mark) return;
    const ir::ValueIds& parts = infeed_step_->block.instrs[0]->results;
    // An item that does not fit is left for the dequeue to complain of.
    const auto fits = [&](const Tensor& tensor, ir::ValueId part) {
      return program_.type(part).dtype == tensor.dtype() &&
             program_.type(part).shape == tensor.shape();
    };
    for (const cpu::Host::Item& item : items) {
      if (!std::ranges::equal(item, parts, fits)) return;
    }
    Ahead ahead{*mark};
    for (const ir::ValueId result : infeed_step_->block.results) {
      const ir::Type& type = program_.type(result);
      const auto part = std::ranges::find(parts, result) - parts.begin();
      Tensor all = uninitialized_tensor(type.dtype, stored_shape(type));
      for (std::int64_t replica = 0; replica < std::ssize(items); ++replica) {
        copy_elements(type.dtype, all.bytes() + replica * type.bytes(),
                      items[replica][part].bytes(), type.shape.elements());
      }
      ahead.arrays.emplace_back(std::make_shared<Array>(type, all))
          ->on_devices(owner_.client_, owner_.spread_, poll_);
    }
    ahead_ = std::move(ahead);
  }

  std::optional<Arrays> take_ahead(const Step& step, const Dims& cores) {
    if (infeed_step_ == nullptr && loop_depth_ > 0) {
      infeed_step_ = &step;
      ahead_.reset();
    }
    if (&step != infeed_step_) return std::nullopt;
    std::optional<Ahead> ahead = std::exchange(ahead_, std::nullopt);
    if (!ahead || !surroundings_.take_seen(cores, ahead->mark)) return std::nullopt;
    return std::move(ahead->arrays);
  }

  // The memory that a result with an alias is computed in: the variable's own cell if it can be.
  Tensor memory_to_update(const Step& step, int alias, Home*& home) {
    const Spent old = spent(step, alias);
    const ir::ValueId id = step.block.params[alias];
    if (!old.is_current || !old.is_unshared) return value(id)->on_host(poll_).clone();
    place_of(id) = current_[old.slot] = nullptr;
    home = homes_[old.slot];
    home->bring_home(true, poll_);
    return cells_[old.slot]->value;
  }

  Arrays run_on_host(const Step& step) {
    const Compiled& compiled = owner_.compiled_[step.index];
    const ir::Block& block = step.block;
    const bool is_infeed = !compiled.infeed_cores.empty();
    if (is_infeed) {
      if (auto arrays = take_ahead(step, compiled.infeed_cores)) return std::move(*arrays);
    }
    await(values(block.params));
    // Input that is taken after a failure does no harm: the queues are closed then.
    if ((step.has_effect && !is_infeed) || !step.writes.empty()) settle();

    std::vector<std::vector<cpu::Box>> held;
    std::vector<std::byte*> parameters;
    for (int i = 0; i < std::ssize(block.params); ++i) {
      if (std::ranges::count(step.aliases, i) > 0) continue;
      Array& array = *value(block.params[i]);
      if (array.type().is_dynamic()) {
        parameters.push_back(
            reinterpret_cast<std::byte*>(held.emplace_back(array.boxes(poll_)).data()));
      } else {
        Tensor tensor = array.on_host(poll_);
        parameters.push_back(tensor.bytes());
        held.push_back({cpu::Box(std::move(tensor))});
      }
    }
    std::vector<Tensor> updated(block.results.size());
    std::vector<Home*> updated_homes(block.results.size());
    for (std::size_t i = 0; i < updated.size(); ++i) {
      if (step.aliases[i] < 0) continue;
      updated[i] = memory_to_update(step, step.aliases[i], updated_homes[i]);
      parameters.push_back(updated[i].bytes());
    }
    drop(step.consumed);

    const std::vector<Tensor> fetched = surroundings_.run_on_host(*compiled.native, parameters);
    auto next = fetched.begin();
    Arrays results(block.results.size());
    for (std::size_t i = 0; i < results.size(); ++i) {
      const ir::Type& type = program_.type(block.results[i]);
      if (updated_homes[i] != nullptr) {
        results[i] = updated_homes[i]->read();
      } else if (type.is_dynamic()) {
        results[i] =
            std::make_shared<Array>(type, std::vector<cpu::Box>(next, next + type.replicas));
        next += type.replicas;
      } else {
        results[i] = std::make_shared<Array>(type, step.aliases[i] >= 0 ? updated[i] : *next++);
      }
    }
    return results;
  }

  const Executable& owner_;
  const ir::Program& program_;
  std::span<graph::Cell* const> cells_;
  Surroundings& surroundings_;
  Poller poll_;
  Arrays values_;

  /// By state slot.
  std::vector<Home*> homes_;
  Arrays current_;

  /// The outcome of the checks so far, unless it is known to be good.
  ArrayPtr status_;
  ArrayPtr watched_status_;

  int loop_depth_ = 0;
  /// The first dequeue of the loop that the run is in.
  const Step* infeed_step_ = nullptr;
  std::optional<Ahead> ahead_;
};

std::vector<Tensor> Executable::run(std::span<std::byte* const> feeds,
                                    std::span<graph::Cell* const> cells,
                                    Surroundings& surroundings) const {
  return Run(*this, cells, surroundings).fetch(feeds);
}

}  // namespace shardloop::pjrt
