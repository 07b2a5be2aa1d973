#pragma once

#include <gmock/gmock.h>

#include <functional>
#include <string>

#include "shardloop/error.h"

namespace shardloop::trial {

/// Expects an InvalidArgumentError whose message holds `part`.
inline void expect_refusal(const std::string& part, const std::function<void()>& action) {
  EXPECT_THAT(action, testing::ThrowsMessage<InvalidArgumentError>(testing::HasSubstr(part)));
}

}  // namespace shardloop::trial
