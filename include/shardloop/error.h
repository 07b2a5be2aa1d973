#pragma once

#include <cstdint>
#include <stdexcept>
#include <string>

namespace shardloop {

/// The kinds of failure, numbered as in `tf.errors`.
enum class ErrorCode : std::uint8_t {
  kCancelled = 1,
  kUnknown = 2,
  kInvalidArgument = 3,
  kDeadlineExceeded = 4,
  kNotFound = 5,
  kAlreadyExists = 6,
  kPermissionDenied = 7,
  kResourceExhausted = 8,
  kFailedPrecondition = 9,
  kAborted = 10,
  kOutOfRange = 11,
  kUnimplemented = 12,
  kInternal = 13,
  kUnavailable = 14,
  kDataLoss = 15,
};

/// The base of all that the library throws. `what()` names the op or file, then the cause.
class Error : public std::runtime_error {
 public:
  ErrorCode code() const noexcept { return code_; }

 protected:
  Error(ErrorCode code, const std::string& message) : std::runtime_error(message), code_(code) {}

 private:
  ErrorCode code_;
};

template <ErrorCode Code>
class ErrorOf : public Error {
 public:
  explicit ErrorOf(const std::string& message) : Error(Code, message) {}
};

using CancelledError = ErrorOf<ErrorCode::kCancelled>;
using UnknownError = ErrorOf<ErrorCode::kUnknown>;
using InvalidArgumentError = ErrorOf<ErrorCode::kInvalidArgument>;
using DeadlineExceededError = ErrorOf<ErrorCode::kDeadlineExceeded>;
using NotFoundError = ErrorOf<ErrorCode::kNotFound>;
using AlreadyExistsError = ErrorOf<ErrorCode::kAlreadyExists>;
using PermissionDeniedError = ErrorOf<ErrorCode::kPermissionDenied>;
using ResourceExhaustedError = ErrorOf<ErrorCode::kResourceExhausted>;
using FailedPreconditionError = ErrorOf<ErrorCode::kFailedPrecondition>;
using AbortedError = ErrorOf<ErrorCode::kAborted>;
using OutOfRangeError = ErrorOf<ErrorCode::kOutOfRange>;
using UnimplementedError = ErrorOf<ErrorCode::kUnimplemented>;
using InternalError = ErrorOf<ErrorCode::kInternal>;
using UnavailableError = ErrorOf<ErrorCode::kUnavailable>;
using DataLossError = ErrorOf<ErrorCode::kDataLoss>;

}  // namespace shardloop
