// A model's file can give any op any attributes and inputs, so each must give results or a typed
// error. A change to such a file seldom reaches an op's rules, and here the bytes choose directly.

#include <algorithm>
#include <array>
#include <cstdlib>
#include <limits>

#include "core/dtypes.h"
#include "core/tensors.h"
#include "exchange/confinement.h"
#include "fuzz/target.h"
#include "ops/table.h"
#include "shardloop/ops.h"
#include "shardloop/session.h"
#include "shardloop/variable.h"

namespace shardloop::fuzz {
namespace {

// Zeros, and so the end of the bytes, make the plainest choice.
class Chooser {
 public:
  explicit Chooser(std::string_view bytes) : bytes_(bytes) {}

  std::size_t below(std::size_t count) {
    if (bytes_.empty()) return 0;
    const auto byte = static_cast<unsigned char>(bytes_[0]);
    bytes_.remove_prefix(1);
    return byte % count;
  }

  template <class T, std::size_t kCount>
  T among(const std::array<T, kCount>& choices) {
    return choices[below(kCount)];
  }

  // Sizes between these would be honest work, and slow.
  std::int64_t integer() {
    using Limits = std::numeric_limits<std::int64_t>;
    constexpr std::int64_t kMost = std::numeric_limits<std::int32_t>::max();
    return among(
        std::to_array<std::int64_t>({1, 0, 2, 3, 4, 5, 8, 17, -1, -2, -3, kMost, -kMost - 1,
                                     kMost << 9U, Limits::max(), Limits::min()}));
  }

  double number() {
    using Limits = std::numeric_limits<double>;
    return among(std::to_array<double>({1, 0, 0.5, 2, 3, 255, -1, -0.25, 1e-30, 1e30, -1e30,
                                        Limits::infinity(), Limits::quiet_NaN()}));
  }

  std::string text() {
    constexpr auto kWords = std::to_array<std::string_view>(
        {"", "a b", "1.5", "SAME", "VALID", "EXPLICIT", "NCHW", "REFLECT", "SYMMETRIC", "CONSTANT",
         "BILINEAR", "NEAREST", "UTF8_CHAR", "LEFT_RIGHT", "lanczos3", "ij,jk->ik"});
    if (below(2) == 0) return std::string(among(kWords));
    std::string made(below(12), ' ');
    for (char& c : made) c = static_cast<char>(below(256));
    return made;
  }

  DType dtype(graph::TypeSet allowed = graph::kHeld) {
    std::vector<DType> dtypes;
    for (std::int64_t number = 1; number <= static_cast<int>(DType::kUInt64); ++number) {
      const std::optional<DType> dtype = dtype_of_number(number);
      if (dtype && allowed.contains(*dtype)) dtypes.push_back(*dtype);
    }
    return dtypes.empty() ? DType::kFloat32 : dtypes[below(dtypes.size())];
  }

  template <class Make>
  auto list(std::size_t most, const Make& make) {
    std::vector<decltype(make())> items(below(most + 1));
    std::ranges::generate(items, make);
    return items;
  }

  Shape shape() {
    return list(5, [&] { return among(std::to_array<std::int64_t>({2, 1, 3, 4, 0})); });
  }

  Tensor tensor(DType dtype) {
    Tensor made(dtype, shape());
    if (is_stored_only(dtype)) return made;
    visit_dtype(dtype, [&]<class T>(std::type_identity<T>) {
      const std::span<T> elements = made.data<T>();
      constexpr std::size_t kMostChosen = 8;
      for (std::size_t i = 0; i < elements.size(); ++i) {
        elements[i] = i < kMostChosen ? element<T>() : elements[i % kMostChosen];
      }
    });
    return made;
  }

  Attr attr_like(const Attr& example) {
    return std::visit([&]<class T>(const T&) { return Attr(element<T>()); }, example);
  }

 private:
  template <class T>
  T element() {
    if constexpr (std::is_same_v<T, bool>) {
      return below(2) == 1;
    } else if constexpr (std::is_integral_v<T>) {
      return static_cast<T>(integer());
    } else if constexpr (std::is_same_v<T, double>) {
      return number();
    } else if constexpr (std::is_same_v<T, float> || std::is_same_v<T, BFloat16>) {
      return T(static_cast<float>(number()));
    } else if constexpr (std::is_same_v<T, std::string>) {
      return text();
    } else if constexpr (std::is_same_v<T, DType>) {
      return dtype();
    } else if constexpr (std::is_same_v<T, Shape>) {
      return below(8) == 7 ? Shape::unknown() : shape();
    } else if constexpr (std::is_same_v<T, Tensor>) {
      return tensor(dtype());
    } else if constexpr (requires { typename T::value_type; }) {
      return list(8, [&] { return element<typename T::value_type>(); });
    } else {
      return {};
    }
  }

  std::string_view bytes_;
};

// Those that a confined model may hold, and that read no file.
const std::vector<const graph::OpDef*>& harmless_ops() {
  static const auto ops = [] {
    std::vector<const graph::OpDef*> found;
    for (const graph::OpDef& def : ops::op_table()) {
      const bool attaches = std::ranges::any_of(def.attrs, [](const graph::AttrDef& attr) {
        return std::holds_alternative<std::shared_ptr<const graph::Attachment>>(attr.value);
      });
      bool reads = true;
      succeeds([&] { reads = exchange::confined_path_input(def).has_value(); });
      if (def.form == graph::Form::kPlain && !attaches && !reads) found.push_back(&def);
    }
    return found;
  }();
  return ops;
}

// Any other name stands for some op, so that the fuzzer finds them all.
const graph::OpDef& op_named(std::string_view name) {
  const auto& ops = harmless_ops();
  const auto found = std::ranges::find(ops, name, &graph::OpDef::name);
  return found != ops.end() ? **found : *ops[std::hash<std::string_view>()(name) % ops.size()];
}

struct AttrText {
  template <class T>
  std::string operator()(const std::vector<T>& items) const {
    std::string text;
    for (const T& item : items) text += (*this)(item) + ' ';
    return text;
  }
  template <class T>
  std::string operator()(const T& value) const {
    if constexpr (requires { to_string(value); }) {
      return std::string(to_string(value));
    } else if constexpr (fmt::is_formattable<T>()) {
      return fmt::format("{}", value);
    } else {
      return {};
    }
  }
};

struct Trial {
  Graph graph;
  std::vector<Value> inputs;
  Feeds feeds;
  Attrs attrs;
  std::string description;

  void add_input(const graph::InputDef& input, const Tensor& tensor, Chooser& choose) {
    const std::size_t known = choose.below(3);
    description += fmt::format("\n  {} (form {}) = {}", input.name, known, to_string(tensor));
    if (graph::is_state(input.role)) {
      inputs.push_back(make_variable(graph, tensor).handle());
    } else if (known == 0) {
      inputs.push_back(constant(graph, tensor));
    } else {
      const Shape shape = known == 1 ? tensor.shape() : Shape::unknown();
      feeds.push_back({inputs.emplace_back(placeholder(graph, tensor.dtype(), shape)), tensor});
    }
  }
};

// An op's name, a line break, and the choices. FUZZ_DESCRIBE=1 prints what they stand for.
bool try_op(std::string_view input) {
  const std::size_t end = std::min(input.find('\n'), input.size());
  const graph::OpDef& def = op_named(input.substr(0, end));
  Chooser choose(input.substr(std::min(end + 1, input.size())));
  return succeeds([&] {
    Trial trial;
    for (const graph::AttrDef& attr : def.attrs) {
      if (!attr.required && choose.below(2) == 0) continue;
      const Attr& value = trial.attrs[std::string(attr.name)] = choose.attr_like(attr.value);
      trial.description += fmt::format("\n  {}: {}", attr.name, std::visit(AttrText(), value));
    }
    std::optional<DType> shared;
    for (const graph::InputDef& wanted : def.inputs) {
      for (std::size_t left = wanted.list ? choose.below(7) : 1; left > 0; --left) {
        const DType dtype = wanted.shared && shared ? *shared : choose.dtype(wanted.types);
        if (wanted.shared) shared = dtype;
        trial.add_input(wanted, choose.tensor(dtype), choose);
      }
    }
    if (std::getenv("FUZZ_DESCRIBE") != nullptr) {
      fmt::print(stderr, "{}{}\n", def.name, trial.description);
    }
    const Operation op = add_op(trial.graph, def.name, trial.inputs, trial.attrs);
    Session session(trial.graph, {.threads = 1});
    session.run(variables_initializer(trial.graph));
    session.run(Results(op.outputs(), {op}), trial.feeds, {.timeout = std::chrono::seconds(5)});
  });
}

// The fuzzer lengthens its inputs only slowly, so they start with room for every choice.
Inputs plain_ops() {
  Inputs seeds{"Neg\n", "AddV2\n", "Softplus\n"};
  for (std::string& seed : seeds) seed.resize(128);
  return seeds;
}

const Registration kOp("op", {try_op, plain_ops});

}  // namespace
}  // namespace shardloop::fuzz
