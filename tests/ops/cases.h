#pragma once

// The table of cases. Each op has a reference, inputs to try it on, and inputs that it refuses.
// harness.h says what is done with them.

#include <array>
#include <deque>
#include <functional>
#include <initializer_list>
#include <limits>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "graph/op_def.h"
#include "ops/array.h"

namespace shardloop::trial {

inline constexpr double kNan = std::numeric_limits<double>::quiet_NaN();
inline constexpr double kInf = std::numeric_limits<double>::infinity();
/// Two of the widest vectors and a remainder, or four.
inline constexpr std::int64_t kOdd = 67;

/// An input of a case. It takes each type that the op accepts there, unless `as` fixes one.
struct Input {
  Input as(DType type) const;

  Dims dims;
  /// If there are none, they are drawn from [low, high]: for integers, from three times that.
  std::optional<std::vector<double>> values;
  double low = 0;
  double high = 0;
  bool either_sign = false;
  std::optional<DType> dtype;
};

using Sizes = std::initializer_list<std::int64_t>;
using Numbers = std::initializer_list<double>;

Input between(Sizes dims, double low, double high);
Input any(Sizes dims);
Input positive(Sizes dims);
Input nonzero(Sizes dims);
/// A case with a fraction, infinity or NaN among these is left to the floating types.
Input given(Sizes dims, Numbers values);
Input list(Numbers values);
Input scalar(double value);

/// What a reference is given. The inputs have been rounded to their types.
struct Call {
  const Array& operator[](int input) const { return inputs.at(input); }
  template <class T>
  const T& attr(std::string_view name) const {
    return std::get<T>(attrs.find(name)->second);
  }
  std::int64_t integer(std::string_view name) const { return attr<std::int64_t>(name); }

  Arrays inputs;
  Attrs attrs;
  DType dtype = DType::kFloat32;  ///< The type under test.
};

/// Gives the outputs, then the new value of a variable that is written.
using Reference = std::function<Arrays(const Call&)>;

enum class Accuracy : std::uint8_t {
  kExact,     ///< The reference's result, rounded to the type.
  kRelative,  ///< A few units in the last place of each element.
  kAbsolute,  ///< The same, of the largest element or 1: for sums, which can cancel.
};

struct Case {
  std::vector<Input> inputs;
  Attrs attrs;
  bool smooth = true;
  std::string error;  ///< Part of the message, if it must be refused.
};

/// An op, or a public function that adds several.
struct Subject {
  using Inputs = std::initializer_list<Input>;
  using Settings = std::initializer_list<Attrs::value_type>;

  /// Adds a case for values and gradients.
  Subject& on(Inputs inputs, Settings attrs = {});
  /// Adds a case for values alone, where there is no derivative to compare with.
  Subject& at_edge(Inputs inputs, Settings attrs = {});
  Subject& refuses(const char* error, Inputs inputs, Settings attrs = {});

  /// Its floating results are declared not to have gradients.
  Subject& without_gradient();
  /// Its results' shapes need not be known while building.
  Subject& data_dependent();
  /// Its results' ranks need not be known unless its inputs' sizes are.
  Subject& rank_from_sizes();

  /// For a function, the inputs and attributes describe its arguments, and `expand` calls it.
  graph::OpDef def;
  bool is_function = false;
  Reference reference;
  Accuracy accuracy = Accuracy::kExact;
  bool has_gradient = true;
  bool knows_shape = true;
  bool knows_rank = true;
  std::vector<Case> cases;
};

class Subjects {
 public:
  Subject& op(std::string_view type, Reference reference, Accuracy accuracy = Accuracy::kExact);
  Subject& function(graph::OpDef def, Reference reference, Accuracy accuracy = Accuracy::kAbsolute);
  const std::deque<Subject>& all() const { return all_; }

 private:
  std::deque<Subject> all_;
};

const Subjects& subjects();

/// The ops that random_test.cpp tries.
inline constexpr std::array<std::string_view, 11> kRandomOps{"RandomUniform",
                                                             "RandomStandardNormal",
                                                             "TruncatedNormal",
                                                             "RandomUniformInt",
                                                             "Multinomial",
                                                             "RandomShuffle",
                                                             "StatelessRandomUniform",
                                                             "StatelessRandomNormal",
                                                             "StatelessTruncatedNormal",
                                                             "StatelessRandomUniformInt",
                                                             "StatelessMultinomial"};

// The families, one to a file.
void add_elementwise_cases(Subjects& t);
void add_reduction_cases(Subjects& t);
void add_shape_cases(Subjects& t);
void add_slicing_cases(Subjects& t);
void add_indexing_cases(Subjects& t);
void add_rearranging_cases(Subjects& t);
void add_scatter_cases(Subjects& t);
void add_grouping_cases(Subjects& t);
void add_nn_cases(Subjects& t);
void add_spatial_cases(Subjects& t);
void add_product_cases(Subjects& t);
void add_tensor_array_cases(Subjects& t);
void add_composition_cases(Subjects& t);
void add_recurrent_cases(Subjects& t);

// References that several families use.

/// Applies `formula` to the inputs' elements, broadcast against each other.
Reference elementwise(const std::function<double(const std::vector<double>&)>& formula);
/// Folds `x` along `axes`, which stay with size 1.
Array fold(const Array& x, const Dims& axes, double start, double (*combine)(double, double));
/// The positions along `axis` that sort `x`, keeping ties in order and taking NaN as the largest.
Array sorting_positions(const Array& x, int axis, bool descending);
Array take_along(const Array& x, const Array& positions, int axis);
double plus(double x, double y);
double times(double x, double y);
/// These two pass NaN on.
double larger(double x, double y);
double smaller(double x, double y);

}  // namespace shardloop::trial
