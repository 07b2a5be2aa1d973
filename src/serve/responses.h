#pragma once

// From a signature's outputs to the body of a response. Outputs that do not suit the form that was
// asked for are an InvalidArgumentError.

#include <cstdint>
#include <map>
#include <string>
#include <string_view>

#include "shardloop/tensor.h"

namespace shardloop::serve {

using Outputs = std::map<std::string, Tensor>;

/// In the row form, or in the column form if `rows` is `kUnknown`.
std::string predict_response(const Outputs& outputs, std::int64_t rows);
/// These two need "classes" or "scores", and "outputs".
std::string classify_response(const Outputs& outputs, std::int64_t rows);
std::string regress_response(const Outputs& outputs, std::int64_t rows);
std::string error_response(std::string_view message);

/// Puts a comma after the last item of the list or object that `json` has open, if it has one.
void separate(std::string& json);

}  // namespace shardloop::serve
