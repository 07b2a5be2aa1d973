#include "core/errors.h"

namespace shardloop {

void throw_error(ErrorCode code, const std::string& message) {
  switch (code) {
    case ErrorCode::kCancelled: throw CancelledError(message);
    case ErrorCode::kUnknown: throw UnknownError(message);
    case ErrorCode::kInvalidArgument: throw InvalidArgumentError(message);
    case ErrorCode::kDeadlineExceeded: throw DeadlineExceededError(message);
    case ErrorCode::kNotFound: throw NotFoundError(message);
    case ErrorCode::kAlreadyExists: throw AlreadyExistsError(message);
    case ErrorCode::kPermissionDenied: throw PermissionDeniedError(message);
    case ErrorCode::kResourceExhausted: throw ResourceExhaustedError(message);
    case ErrorCode::kFailedPrecondition: throw FailedPreconditionError(message);
    case ErrorCode::kAborted: throw AbortedError(message);
    case ErrorCode::kOutOfRange: throw OutOfRangeError(message);
    case ErrorCode::kUnimplemented: throw UnimplementedError(message);
    case ErrorCode::kUnavailable: throw UnavailableError(message);
    case ErrorCode::kDataLoss: throw DataLossError(message);
    case ErrorCode::kInternal: break;
  }
  throw InternalError(message);
}

void throw_with_context(const Error& error, std::string_view context) {
  if (context.empty()) throw_error(error.code(), error.what());
  fail(error.code(), "{}: {}", context, error.what());
}

std::string to_string(const Dims& dims) {
  std::string text = "[";
  for (const std::int64_t size : dims)
    text += fmt::format("{}{}", text.size() > 1 ? "," : "", size);
  return text + "]";
}

}  // namespace shardloop
