#include "runtime/eager.h"

#include <algorithm>
#include <atomic>
#include <map>
#include <mutex>
#include <optional>
#include <string_view>
#include <utility>
#include <variant>

#include "compiler/op_lowerer.h"
#include "core/hosts.h"
#include "core/key.h"
#include "core/recorder.h"
#include "core/tensors.h"
#include "ir/emit.h"
#include "ops/custom_gradient.h"
#include "runtime/session_host.h"
#include "runtime/tape.h"

namespace shardloop::eager {
namespace {

using graph::OpDef;
using graph::Role;

constexpr std::size_t kCachedEagerPrograms = 4096;

struct EagerProgram {
  /// Keeps the addresses in the key from being used again.
  Attrs attrs;
  std::unique_ptr<const cpu::Executable> executable;
};

struct Process {
  std::shared_ptr<runtime::Workspace> workspace =
      std::make_shared<runtime::Workspace>(Graph(), SessionOptions());
  runtime::LruCache<EagerProgram> programs{kCachedEagerPrograms};
  std::atomic<std::int64_t> compilations{0};
  std::atomic<Blocker> blocker{nullptr};

  std::mutex random_mutex;
  std::optional<std::int64_t> seed;
  /// The next step of each stream, by its seeds.
  std::map<std::pair<std::int64_t, std::int64_t>, std::int64_t> steps;
};

// Never destroyed, since its resources may own threads and the front end's objects.
Process& process() {
  static auto* const state = new Process;
  return *state;
}

template <class T>
void add_attribute(Key& key, const T& value) {
  if constexpr (std::is_scalar_v<T> || std::same_as<T, Shape>) {
    key.add(value);
  } else if constexpr (std::same_as<T, Tensor>) {
    key.add(value.dtype()).add(value.shape()).add_elements(value);
  } else if constexpr (requires { value.get(); }) {
    key.add(value.get());
  } else {
    key.add(value.size());
    for (const auto& item : value) add_attribute(key, item);
  }
}

std::int64_t next_step(const Attrs& attrs) {
  const std::pair seeds(std::get<std::int64_t>(attrs.at("seed")),
                        std::get<std::int64_t>(attrs.at("seed2")));
  Process& state = process();
  const std::lock_guard lock(state.random_mutex);
  const auto [entry, is_new] = state.steps.try_emplace(seeds, 0);
  // The stream without seeds starts anywhere, which keeps chance out of the cached programs.
  if (is_new && seeds.first == 0 && seeds.second == 0) {
    entry->second = static_cast<std::int64_t>(common_entropy() >> 2U);
  }
  return entry->second++;
}

// One use of an op that computes something.
class EagerCall {
 public:
  EagerCall(const OpDef& def, const Attrs& attrs, const Data& inputs)
      : def_(def), attrs_(attrs), inputs_(inputs), count_(static_cast<int>(inputs.size())) {
    for (int i = 0; i < count_; ++i) {
      const Datum& input = inputs[i];
      if (is_state(role(i)) != (input.cell != nullptr)) {
        invalid("'{}' must be a {}", def.input(i, count_).name, input.cell ? "tensor" : "variable");
      }
      if (input.cell != nullptr) uses_.push_back({input.cell.get(), is_write(role(i))});
    }
    std::ranges::sort(uses_, {}, &runtime::CellUse::cell);
    if (std::ranges::adjacent_find(uses_, {}, &runtime::CellUse::cell) != uses_.end()) {
      invalid("one variable was given twice");
    }
    if (def.random) step_ = next_step(attrs);
  }

  std::vector<Tensor> run(const std::stop_token& stop) {
    runtime::Workspace& workspace = *process().workspace;
    const RunOptions options{.stop = stop};
    const runtime::Patience patience(workspace.monitor(), options);
    runtime::VariableStore::Claim claim(uses_);
    claim.acquire(patience);
    runtime::SessionHost host(workspace, claim, patience, def_.queue_use);
    if (def_.host) return run_on(host);
    const std::shared_ptr<const EagerProgram> program = cached();
    std::vector<std::byte*> parameters;
    parameters.reserve(count_ + 1);
    for (const Datum& input : inputs_) {
      if (!input.cell) parameters.push_back(const_cast<std::byte*>(input.tensor.bytes()));
    }
    if (def_.random) parameters.push_back(reinterpret_cast<std::byte*>(&step_));
    for (const Datum& input : inputs_) {
      if (input.cell) parameters.push_back(input.cell->value.bytes());
    }
    return workspace.engine().run(*program->executable, parameters, host);
  }

 private:
  Role role(int input) const { return def_.input(input, count_).role; }
  const Tensor& tensor(int input) const {
    return inputs_[input].cell ? inputs_[input].cell->value : inputs_[input].tensor;
  }

  std::vector<Tensor> run_on(runtime::SessionHost& host) const {
    std::vector<Tensor> values(count_);
    for (int i = 0; i < count_; ++i) values[i] = inputs_[i].cell ? tensor(i).clone() : tensor(i);
    if (def_.random) {
      values.insert(values.end(), {Tensor::scalar(step_), Tensor::scalar(std::int64_t{0})});
    }
    ir::OpCall call;
    call.def = &def_;
    call.attrs = attrs_;
    std::vector<Tensor> outputs = host.call(call, values);
    for (int i = count_ - 1; i >= 0; --i) {
      if (!is_write(role(i))) continue;
      Tensor& value = inputs_[i].cell->value;
      ensure(outputs.back().shape() == value.shape(), "a host op keeps a variable's shape");
      copy_elements(value.dtype(), value.bytes(), outputs.back().bytes(), value.size());
      outputs.pop_back();
    }
    return outputs;
  }

  std::shared_ptr<const EagerProgram> cached() const {
    Key key;
    key.add(recorder::current()).add(&def_);
    for (const auto& entry : attrs_) {
      std::visit([&](const auto& value) { add_attribute(key, value); }, entry.second);
    }
    for (int i = 0; i < count_; ++i) {
      key.add(tensor(i).dtype()).add(tensor(i).shape());
      if (role(i) == Role::kStatic) key.add_elements(tensor(i));
    }
    Process& state = process();
    if (auto found = state.programs.find(key.bytes())) return found;
    const auto span = recorder::Span::of_compilation();
    // A result that a program kept for its next run would outlive the tensor's last use.
    auto program = std::make_shared<const EagerProgram>(
        attrs_, state.workspace->engine().compile(lower(), false));
    ++state.compilations;
    state.programs.put(key.bytes(), program);
    return program;
  }

  // Variables are state slots, so they are updated in place.
  ir::Program lower() const {
    ir::Program program;
    ir::Builder builder(program);
    const auto parameter = [&](const Tensor& like) {
      const ir::Val value = builder.new_value({like.dtype(), like.shape()});
      program.main.params.push_back(value.id());
      return value;
    };
    ir::Vals values(count_);
    for (int i = 0; i < count_; ++i) {
      if (is_state(role(i))) continue;
      values[i] = parameter(tensor(i));
      if (role(i) == Role::kStatic) values[i] = builder.constant(tensor(i));
    }
    if (def_.random) {
      values.insert(values.end(), {parameter(Tensor::scalar(step_)), ir::replica_id(builder, 1)});
    }
    for (int i = 0; i < count_; ++i) {
      if (!is_state(role(i))) continue;
      values[i] = parameter(tensor(i));
      program.state.push_back({"variable", is_write(role(i))});
    }
    program.main.results =
        ids_of(compiler::OpLowerer(builder, cpu::evaluate).apply(def_, attrs_, values, 0));
    return program;
  }

  const OpDef& def_;
  const Attrs& attrs_;
  const Data& inputs_;
  int count_;
  std::vector<runtime::CellUse> uses_;
  std::int64_t step_ = 0;
};

// Whether each output is the input of that number, under another shape at most.
bool only_relabels(std::string_view type) {
  for (const std::string_view other : {"Identity", "IdentityN", "StopGradient", "Reshape",
                                       "ExpandDims", "Squeeze", "PlaceholderWithDefault"}) {
    if (type == other) return true;
  }
  return type == ops::kCustomGradient;
}

graph::ValueInfos output_infos(const OpDef& def, const Attrs& attrs, const Data& inputs) {
  graph::ValueInfos infos;
  for (const Datum& input : inputs) infos.push_back(graph::ValueInfo::of(input.tensor));
  return graph::OpUse(def, attrs, std::move(infos)).infer();
}

// The result of a StridedSlice, if it is a run of whole rows. A loop over a tensor's rows or
// batches would otherwise compile a program for each.
std::optional<Tensor> sliced_rows(const OpDef& def, const Attrs& attrs, const Data& inputs) {
  const auto is_set = [&](const char* mask) { return std::get<std::int64_t>(attrs.at(mask)) != 0; };
  if (inputs[1].tensor.size() != 1 || is_set("ellipsis_mask") || is_set("new_axis_mask")) return {};
  const Shape shape = output_infos(def, attrs, inputs)[0].shape;
  if (!shape.is_static() || index_values(inputs[3].tensor)[0] != 1) return {};
  const Tensor& whole = inputs[0].tensor;
  const std::int64_t rows = whole.shape()[0];
  const std::int64_t count = whole.shape().rank() == shape.rank() ? shape[0] : 1;
  const std::int64_t begin = is_set("begin_mask") ? 0 : index_values(inputs[1].tensor)[0];
  const auto first = std::clamp<std::int64_t>(begin < 0 ? begin + rows : begin, 0, rows - count);
  // A copy, so that a small part does not keep the whole alive.
  return whole.rows(first, first + count).reshaped(shape).clone();
}

std::vector<Tensor> relabelled(const OpDef& def, const Attrs& attrs, const Data& inputs) {
  std::vector<Tensor> outputs;
  for (const graph::ValueInfo& info : output_infos(def, attrs, inputs)) {
    const Tensor& input = inputs[outputs.size()].tensor;
    outputs.push_back(info.shape.is_static() ? input.reshaped(info.shape) : input);
  }
  return outputs;
}

std::vector<Tensor> compute(const OpDef& def, const Attrs& attrs, const Data& inputs) {
  def.expect_input_count(static_cast<int>(inputs.size()));
  if (def.form == graph::Form::kIsInitialized) return {Tensor::scalar(true)};
  if (def.form != graph::Form::kPlain && def.form != graph::Form::kLoopRow) {
    invalid("this op belongs in a graph, and cannot run eagerly");
  }
  if (def.name == "Const") return {std::get<Tensor>(attrs.at("value"))};
  if (def.name == "NoOp") return {};
  if (std::ranges::all_of(inputs, [](const Datum& input) { return input.cell == nullptr; })) {
    if (only_relabels(def.name)) return relabelled(def, attrs, inputs);
    if (def.name == "StridedSlice") {
      if (std::optional<Tensor> rows = sliced_rows(def, attrs, inputs)) return {std::move(*rows)};
    }
  }
  EagerCall call(def, attrs, inputs);
  const Blocker blocker = process().blocker.load();
  if (blocker == nullptr) return call.run({});
  std::vector<Tensor> outputs;
  blocker([&](const std::stop_token& stop) { outputs = call.run(stop); });
  return outputs;
}

}  // namespace

Data execute(const OpDef& def, const Attrs& attrs, const Data& inputs) {
  Data outputs;
  try {
    const auto span = recorder::Span::of([&] {
      const std::string type(def.name);
      return def.host ? ProfileRow{ProfileKind::kHostOp, type}
                      : ProfileRow{ProfileKind::kDispatch, "eager", type};
    });
    for (Tensor& tensor : compute(def, attrs, inputs)) outputs.emplace_back(std::move(tensor));
  } catch (const Error& error) {
    throw_with_context(error, def.name);
  }
  Tape::record(def, attrs, inputs, outputs);
  return outputs;
}

std::int64_t compilations() { return process().compilations.load(); }
graph::Resources& resources() { return process().workspace->resources(); }
void set_blocker(Blocker blocker) { process().blocker.store(blocker); }

void set_seed(std::optional<std::int64_t> seed) {
  const std::lock_guard lock(process().random_mutex);
  process().seed = seed;
  process().steps.clear();
}

std::optional<std::int64_t> seed() {
  const std::lock_guard lock(process().random_mutex);
  return process().seed;
}

}  // namespace shardloop::eager
