#include <gtest/gtest.h>

#include "fuzz/target.h"
#include "io/paths.h"
#include "shardloop/file_system.h"

namespace shardloop::fuzz {
namespace {

TEST(FuzzTargets, TakeTheirSeedsAndSurviveTheirHalves) {
  for (const auto& [name, target] : targets()) {
    const Inputs seeds = target.seeds();
    EXPECT_FALSE(seeds.empty()) << name;
    for (const std::string& seed : seeds) {
      SCOPED_TRACE(name + ": " + testing::PrintToString(seed.substr(0, 60)));
      EXPECT_TRUE(target.attempt(seed));
      EXPECT_NO_THROW(target.attempt(seed.substr(0, seed.size() / 2)));
    }
  }
}

TEST(FuzzTargets, SurviveWhatOnceFailed) {
  const Inputs paths = glob("tests/fuzz/inputs/*/*");
  ASSERT_FALSE(paths.empty());
  for (const std::string& path : paths) {
    // The others are Python's, or a part's that is not built.
    const auto found = targets().find(io::name_of(io::folder_of(path)));
    if (found == targets().end()) continue;
    EXPECT_NO_THROW(found->second.attempt(read_file(path))) << path;
  }
}

}  // namespace
}  // namespace shardloop::fuzz
