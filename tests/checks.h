#pragma once

// What the behavioural suites share.

#include <gtest/gtest.h>

#include <cmath>
#include <functional>
#include <random>
#include <string>
#include <vector>

#include "core/tensors.h"
#include "shardloop/shardloop.h"

namespace shardloop {

using Numbers = std::vector<double>;
using Values = std::vector<Value>;
using Texts = std::vector<std::string>;

inline Numbers numbers(const Tensor& tensor) {
  Numbers result(tensor.size());
  for (std::int64_t i = 0; i < tensor.size(); ++i) result[i] = element_as_double(tensor, i);
  return result;
}

/// The elements of all `tensors`, one after another.
inline Numbers numbers(const std::vector<Tensor>& tensors) {
  Numbers result;
  for (const Tensor& tensor : tensors) {
    for (const double number : numbers(tensor)) result.push_back(number);
  }
  return result;
}

inline Tensor floats(const std::vector<float>& values) { return Tensor::of(values); }
inline Tensor doubles(const Numbers& values) { return Tensor::of(values); }
inline Tensor ints(const std::vector<std::int32_t>& values) { return Tensor::of(values); }

/// Seeded numbers in [-1, 1).
template <class T = double>
Tensor noise(const Shape& shape, unsigned seed) {
  std::mt19937 bits(seed);
  Tensor tensor(kDTypeOf<T>, shape);
  for (T& element : tensor.data<T>()) element = static_cast<T>(std::ldexp(bits(), -31) - 1);
  return tensor;
}

/// A session whose global and local variables have their first values.
inline Session started(const Graph& graph, const SessionOptions& options = {}) {
  Session session(graph, options);
  session.run({variables_initializer(graph), variables_initializer(graph, kLocalVariables)});
  return session;
}

inline Texts names_of(const std::vector<Variable>& list) {
  Texts names;
  names.reserve(list.size());
  for (const Variable& variable : list) names.push_back(variable.name());
  return names;
}

/// Whether the numbers agree to within `tolerance`, which is relative for those beyond ±1.
inline testing::AssertionResult near(const Numbers& found, const Numbers& wanted,
                                     double tolerance) {
  if (found.size() != wanted.size()) {
    return testing::AssertionFailure() << found.size() << " numbers, not " << wanted.size();
  }
  for (std::size_t i = 0; i < found.size(); ++i) {
    if (std::abs(found[i] - wanted[i]) <= tolerance * std::max(1.0, std::abs(wanted[i]))) continue;
    return testing::AssertionFailure() << "number " << i << " is " << found[i] << ", not "
                                       << wanted[i] << ", off by " << found[i] - wanted[i];
  }
  return testing::AssertionSuccess();
}

/// Whether `action` throws the error of `code`, with each of `fragments` in its message.
inline testing::AssertionResult fails(ErrorCode code, const Texts& fragments,
                                      const std::function<void()>& action) {
  try {
    action();
  } catch (const Error& error) {
    const std::string message = error.what();
    if (error.code() != code) {
      return testing::AssertionFailure()
             << "code " << static_cast<int>(error.code()) << " came with: " << message;
    }
    for (const std::string& fragment : fragments) {
      if (message.find(fragment) != std::string::npos) continue;
      return testing::AssertionFailure() << "'" << fragment << "' is not in: " << message;
    }
    return testing::AssertionSuccess();
  }
  return testing::AssertionFailure() << "nothing was thrown";
}

inline testing::AssertionResult refuses(const Texts& fragments,
                                        const std::function<void()>& action) {
  return fails(ErrorCode::kInvalidArgument, fragments, action);
}

/// How errors give the caller's line, or one that is `lines` further down.
inline std::string here(int lines = 0,
                        std::source_location where = std::source_location::current()) {
  const std::string path = where.file_name();
  return "(" + path.substr(path.rfind('/') + 1) + ":" +
         std::to_string(static_cast<int>(where.line()) + lines) + ")";
}

}  // namespace shardloop
