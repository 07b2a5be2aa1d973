#pragma once

// What defines an op: its inputs, attributes, effects, shape rule, gradient and lowering.

#include <cstdint>
#include <functional>
#include <initializer_list>
#include <optional>
#include <string_view>
#include <variant>
#include <vector>

#include "ir/builder.h"
#include "shardloop/gradients.h"
#include "shardloop/graph.h"

namespace shardloop::ops {
class GradientContext;
}  // namespace shardloop::ops

namespace shardloop::graph {

class RunState;
struct OpDef;

/// The elements of a small integer tensor, as far as they are known.
using KnownInts = std::vector<std::optional<std::int64_t>>;

/// What is known about a value without running it.
struct ValueInfo {
  DType dtype = DType::kFloat32;
  Shape shape;
  /// Lets shapes that are computed from other shapes be known too.
  std::optional<KnownInts> ints;
  /// The value of a floating scalar, from which the length of a range follows.
  std::optional<double> number;

  static constexpr std::int64_t kMaxInts = 2 * std::int64_t{Shape::kMaxRank};
  /// With `ints` if it is an index tensor of at most `max_ints` elements.
  static ValueInfo of(const Tensor& constant, std::int64_t max_ints = kMaxInts);
};
using ValueInfos = std::vector<ValueInfo>;

class TypeSet {
 public:
  constexpr TypeSet(std::initializer_list<DType> dtypes) {
    for (const DType dtype : dtypes) bits_ |= bit(dtype);
  }
  constexpr bool contains(DType dtype) const { return (bits_ & bit(dtype)) != 0; }
  constexpr TypeSet operator|(TypeSet other) const {
    other.bits_ |= bits_;
    return other;
  }

 private:
  static constexpr std::uint32_t bit(DType dtype) {
    return 1U << (static_cast<unsigned>(dtype) % 32U);
  }
  std::uint32_t bits_ = 0;
};

inline constexpr TypeSet kFloats{DType::kFloat32, DType::kFloat64, DType::kBFloat16};
inline constexpr TypeSet kIndices{DType::kInt32, DType::kInt64};
inline constexpr TypeSet kIntegers = kIndices | TypeSet{DType::kUInt8};
inline constexpr TypeSet kSigned = kFloats | kIndices;
inline constexpr TypeSet kNumbers = kFloats | kIntegers;
inline constexpr TypeSet kBools{DType::kBool};
inline constexpr TypeSet kTensors = kNumbers | kBools | TypeSet{DType::kString};
/// With the types that are only stored, for ops that do no more than hold or move elements.
inline constexpr TypeSet kHeld =
    kTensors | TypeSet{DType::kInt8,   DType::kInt16,   DType::kUInt16,    DType::kUInt32,
                       DType::kUInt64, DType::kFloat16, DType::kComplex64, DType::kComplex128,
                       DType::kQInt8,  DType::kQUInt8,  DType::kQInt16,    DType::kQUInt16,
                       DType::kQInt32};

enum class Role : std::uint8_t {
  kData,
  kStatic,  ///< Lowering needs its value.
  // These take a handle. Rules see the variable's type, shape and value instead.
  kRead,
  kUpdate,
  kOverwrite,
};

constexpr bool is_state(Role role) { return role >= Role::kRead; }
constexpr bool is_write(Role role) { return role >= Role::kUpdate; }

struct InputDef {
  std::string_view name;
  TypeSet types = kTensors;
  /// Whether it must have the type of the op's other shared inputs.
  bool shared = true;
  Role role = Role::kData;
  /// Whether it stands for any number of inputs. At most one does.
  bool list = false;
};

struct AttrDef {
  std::string_view name;
  /// The default; if required, just an example of the type.
  Attr value;
  bool required = false;
};

/// One use of an op, as its shape rule and lowering see it.
class OpUse {
 public:
  OpUse(const OpDef& def, const Attrs& attrs, ValueInfos inputs, RunState* run = nullptr);

  const OpDef& def() const { return *def_; }
  /// For the host rule of an effect.
  RunState& run() const;
  const Attrs& attrs() const { return *attrs_; }
  const ValueInfos& infos() const { return inputs_; }
  int input_count() const { return static_cast<int>(inputs_.size()); }
  const InputDef& input_def(int input) const;
  const ValueInfo& info(int input) const { return inputs_[input]; }
  DType dtype(int input) const { return inputs_[input].dtype; }
  const Shape& shape(int input) const { return inputs_[input].shape; }

  template <class T>
  const T& attr(std::string_view name) const {
    return std::get<T>(attrs_->find(name)->second);
  }

  /// Throws if the input's rank is known and out of range.
  void expect_rank(int input, int rank) const { expect_rank(input, rank, rank); }
  void expect_rank(int input, int least, int most) const;
  /// An integer input's elements, each if known. None if even their number is unknown.
  std::optional<KnownInts> known_ints(int input) const;
  /// The same, if all are known.
  std::optional<Dims> ints(int input) const;
  /// An input that must be a single integer, if known.
  std::optional<std::int64_t> integer(int input) const;
  /// The shape that a vector input describes.
  Shape as_shape(int input) const;

  /// Checks the inputs' number and types, and applies the shape rule.
  ValueInfos infer() const;

 private:
  const OpDef* def_;
  const Attrs* attrs_;
  ValueInfos inputs_;
  RunState* run_;
};

/// An op being lowered. Its shape rule has accepted the inputs, whose shapes are static.
struct Lowering : OpUse {
  ir::Val operator[](int input) const { return values[input]; }
  const Shape& output_shape(int output = 0) const { return outputs[output].shape; }
  /// The elements of a static index input.
  Dims static_ints(int input) const;

  ir::Builder* builder = nullptr;
  /// For a random op, these end with its step and the replica's number.
  ir::Vals values;
  /// The values of the static inputs.
  std::vector<Tensor> constants;
  ValueInfos outputs;
  /// Of the enclosing replicated computation; 0 on the host.
  int replicas = 0;
};

/// The ops that the compiler has to treat by itself.
enum class Form : std::uint8_t {
  kPlain,
  kPlaceholder,
  kParameter,
  kVariable,
  kIsInitialized,
  kIf,
  kWhile,
  kLoopRow,
  kReplicate,
};

/// Bits for the ends of queues that an op touches.
enum QueueUse : std::uint8_t {
  kFillsInfeed = 1,
  kDrainsInfeed = 2,
  kFillsOutfeed = 4,
  kDrainsOutfeed = 8,
};

using InferRule = std::function<ValueInfos(const OpUse&)>;
/// Gives a gradient, or none, for each of the first inputs.
using GradientRule = std::function<std::vector<Gradient>(const ops::GradientContext&)>;
/// Gives the outputs, then the new value of each variable written.
using LowerRule = std::function<ir::Vals(const Lowering&)>;
/// Computes the outputs from the inputs' values. It may be called from any thread.
using HostRule = std::function<std::vector<Tensor>(const OpUse&, const std::vector<Tensor>&)>;
using ExpandRule = std::function<std::vector<Value>(const std::vector<Value>&, const Attrs&)>;

struct OpDef {
  std::string_view name;
  std::vector<InputDef> inputs;
  std::vector<AttrDef> attrs;
  InferRule infer;
  /// If empty, the expansion's; without one, differentiating the op is an error.
  GradientRule gradient;
  LowerRule lower;
  /// For a composite: the same op in terms of others.
  ExpandRule expand;
  /// In place of a lowering, for an op whose shapes depend on the data, or that is not numeric.
  HostRule host;
  Form form = Form::kPlain;
  /// Whether its host rule must run every time, and in order with other effects.
  bool effect = false;
  /// Whether it draws from a stream that advances each time it runs.
  bool random = false;
  /// Whether its lowering takes dynamic values, and so is never put off until the run.
  bool takes_dynamic = false;
  /// Whether it gives an array without elements, whose shape the first write settles.
  bool blank = false;
  std::uint8_t queue_use = 0;

  /// The definition of input `index` of `count`.
  const InputDef& input(int index, int count) const;
  void expect_input_count(int count) const;
  /// `given` with the defaults added. Throws for one that is unknown, missing or mistyped.
  Attrs complete(Attrs given) const;
};

}  // namespace shardloop::graph
