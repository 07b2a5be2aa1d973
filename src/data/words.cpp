// Cutting a text into words.

#include <unicode/bytestream.h>
#include <unicode/casemap.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "core/errors.h"
#include "data/vocabulary.h"
#include "shardloop/text.h"

namespace shardloop {
namespace {

bool is_ascii_byte(char byte) { return static_cast<unsigned char>(byte) < 0x80; }

// Calls `visit` with each character: a byte, and those that continue it.
template <class Visit>
void for_each_character(std::string_view text, const Visit& visit) {
  for (std::size_t begin = 0, end = 0; begin < text.size(); begin = end) {
    end = begin + 1;
    while (!is_ascii_byte(text[begin]) && end < text.size() &&
           (static_cast<unsigned char>(text[end]) & 0xC0U) == 0x80) {
      ++end;
    }
    visit(text.substr(begin, end - begin));
  }
}

std::string without_filtered(std::string_view text, const WordOptions& options) {
  std::array<bool, 256> narrow{};
  std::vector<std::string_view> wide;
  for_each_character(options.filters, [&](std::string_view character) {
    if (character.size() == 1) {
      narrow[static_cast<unsigned char>(character[0])] = true;
    } else {
      wide.push_back(character);
    }
  });
  std::string result;
  result.reserve(text.size());
  for_each_character(text, [&](std::string_view character) {
    const bool filtered = character.size() == 1 ? narrow[static_cast<unsigned char>(character[0])]
                                                : std::ranges::count(wide, character) > 0;
    result += filtered ? options.separator : character;
  });
  return result;
}

}  // namespace

std::string data::lower_case(std::string_view text) {
  // ICU counts in 32 bits, and lower case may be longer.
  constexpr std::size_t kLongestText = std::size_t{1} << 29U;
  if (text.size() >= kLongestText) invalid("a text of {} bytes is too long", text.size());
  std::string result;
  icu::StringByteSink<std::string> sink(&result, static_cast<std::int32_t>(text.size()));
  UErrorCode status = U_ZERO_ERROR;
  icu::CaseMap::utf8ToLower("", 0, {text.data(), static_cast<std::int32_t>(text.size())}, sink,
                            nullptr, status);
  if (U_FAILURE(status) != 0) invalid("cannot put a text in lower case: {}", u_errorName(status));
  return result;
}

std::vector<std::string> split_words(std::string_view text, const WordOptions& options) {
  const std::string cased = options.lower ? data::lower_case(text) : std::string(text);
  std::vector<std::string> words;
  if (options.characters) {
    for_each_character(cased, [&](std::string_view character) { words.emplace_back(character); });
    return words;
  }
  if (options.separator.empty()) invalid("the separator of words cannot be empty");
  const std::string plain = without_filtered(cased, options);
  for (std::size_t begin = 0; begin < plain.size();) {
    const std::size_t end = std::min(plain.find(options.separator, begin), plain.size());
    if (end > begin) words.emplace_back(plain, begin, end - begin);
    begin = end + options.separator.size();
  }
  return words;
}

}  // namespace shardloop
