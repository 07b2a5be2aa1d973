#include "shardloop/text.h"

#include <gtest/gtest.h>

#include <vector>

#include "checks.h"

namespace shardloop {
namespace {

TEST(Words, AreSplitAtFilteredCharacters) {
  EXPECT_EQ(split_words("It's  a\tWELL-made film!\r\n"),
            (Texts{"it's", "a", "well", "made", "film", "\r"}));
  EXPECT_EQ(split_words("A—b--c d", {.filters = "—", .lower = false, .separator = "--"}),
            (Texts{"A", "b", "c d"}));
  EXPECT_EQ(split_words("É !", {.characters = true}), (Texts{"é", " ", "!"}));
  EXPECT_EQ(split_words(""), Texts());
  EXPECT_TRUE(refuses({"separator"}, [] { split_words("a", {.separator = ""}); }));
}

TEST(Words, AreLoweredByUnicodesRules) {
  EXPECT_EQ(split_words("ΟΔΟΣ ΣΑ İ ẞ"), (Texts{"οδος", "σα", "i\u0307", "ß"}));
  EXPECT_EQ(split_words("Z\xFF\x80Z \xC3"), (Texts{"z\xFF\x80z", "\xC3"}));
}

TEST(Tokenizer, NumbersByFrequencyAndThenByFirstUse) {
  Tokenizer tokenizer({.num_words = 3});
  tokenizer.fit({"b a c", "a"});
  tokenizer.fit({"d c a a"});
  EXPECT_EQ(tokenizer.encode({"a b c d e", ""}), (std::vector<WordNumbers>{{1, 2}, {}}));
  EXPECT_EQ(tokenizer.numbers().at("b"), 3);
  EXPECT_EQ(tokenizer.numbers().at("d"), 4);
  EXPECT_EQ(tokenizer.counts()[1].uses, 4);
  EXPECT_EQ(tokenizer.counts()[1].texts, 3);

  Tokenizer lenient({.num_words = 3, .oov_token = "?"});
  lenient.fit({"b a a"});
  EXPECT_EQ(lenient.encode({"a b z"})[0], (WordNumbers{2, 1, 1}));
}

TEST(PadSequences, PadsAndCutsAtEitherEnd) {
  const std::vector<WordNumbers> rows{{1, 2, 3}, {4}, {}};
  EXPECT_EQ(numbers(pad_sequences(rows)), (Numbers{1, 2, 3, 0, 0, 4, 0, 0, 0}));
  EXPECT_EQ(numbers(pad_sequences(rows, {2})), (Numbers{2, 3, 0, 4, 0, 0}));
  EXPECT_EQ(numbers(pad_sequences(rows, {2, true, true, 9})), (Numbers{1, 2, 4, 9, 9, 9}));
  EXPECT_EQ(pad_sequences({}).shape(), Shape({0, 0}));
  EXPECT_TRUE(refuses({"-1"}, [&] { pad_sequences(rows, {-1}); }));
  EXPECT_TRUE(refuses({"int32"}, [] { pad_sequences({{std::int64_t{1} << 40}}); }));
}

}  // namespace
}  // namespace shardloop
