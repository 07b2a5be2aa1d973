#include "core/errors.h"

#include <gtest/gtest.h>

namespace shardloop {
namespace {

template <ErrorCode Code>
void check_context_keeps_type() {
  try {
    throw_with_context(ErrorOf<Code>("the {cause}"), "an/op");
  } catch (const ErrorOf<Code>& error) {
    EXPECT_EQ(error.code(), Code);
    EXPECT_STREQ(error.what(), "an/op: the {cause}");
  }
}

TEST(ErrorTest, KeepsItsTypeWhenGivenContext) {
  check_context_keeps_type<ErrorCode::kCancelled>();
  check_context_keeps_type<ErrorCode::kInvalidArgument>();
  check_context_keeps_type<ErrorCode::kDeadlineExceeded>();
  check_context_keeps_type<ErrorCode::kNotFound>();
  check_context_keeps_type<ErrorCode::kPermissionDenied>();
  check_context_keeps_type<ErrorCode::kResourceExhausted>();
  check_context_keeps_type<ErrorCode::kFailedPrecondition>();
  check_context_keeps_type<ErrorCode::kAborted>();
  check_context_keeps_type<ErrorCode::kOutOfRange>();
  check_context_keeps_type<ErrorCode::kUnimplemented>();
  check_context_keeps_type<ErrorCode::kInternal>();
  check_context_keeps_type<ErrorCode::kUnavailable>();
  check_context_keeps_type<ErrorCode::kDataLoss>();
}

TEST(ErrorTest, ReportsABrokenInvariantWithoutAborting) {
  ensure(true, "this holds");
  EXPECT_THROW(ensure(false, "this holds"), InternalError);
}

}  // namespace
}  // namespace shardloop
