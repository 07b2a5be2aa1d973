#pragma once

// How TensorFlow declares the inputs and outputs of each op that a file may hold. A GraphDef spells
// out the types and list lengths that our nodes leave to their inputs, and a function's nodes call
// outputs by name.

#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "shardloop/dtype.h"

namespace shardloop::exchange {

struct Argument {
  std::string name;    ///< Of an output.
  std::string type;    ///< The attribute that holds its type or types, unless that is fixed.
  std::string count;   ///< For a list of one type, the attribute that holds its length.
  bool mixed = false;  ///< Whether it is a list with a type for each item.
  /// For an input that takes just one of int32 and int64, where ours may take either.
  std::optional<DType> index_type;

  bool is_list() const { return mixed || !count.empty(); }
};

struct OpSignature {
  std::vector<Argument> inputs;
  std::vector<Argument> outputs;

  /// Whether the attribute follows from the inputs and outputs.
  bool implies(std::string_view attr) const;
};

/// Null for an op that no file may hold, among them all that run the program's own code.
const OpSignature* find_signature(std::string_view type);

/// Ops that share a signature. An argument is `T` for a type attribute; `int32` or `int64` for such
/// an input, and `-` for any other fixed type; `N*T` for a list; or `[T]` for a mixed list. An
/// output has its name and a colon in front.
struct SignatureRow {
  std::string_view types;
  std::string_view inputs;
  std::string_view outputs;
};
std::span<const SignatureRow> signature_rows();

}  // namespace shardloop::exchange
