#pragma once

// The command line of the examples.

#include <charconv>
#include <cstdint>
#include <stdexcept>
#include <string>
#include <vector>

struct Flags {
  std::string data;
  int epochs = 10;
  int cores = 8;
  std::int64_t seed = 1;
  bool help = false;
};

template <class Integer>
Integer parse_integer(const std::string& flag, const std::string& text, Integer least) {
  Integer value = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (error != std::errc() || end != text.data() + text.size() || value < least) {
    throw std::invalid_argument(flag + " takes a whole number from " + std::to_string(least) +
                                ", not '" + text + "'");
  }
  return value;
}

/// Takes `--flag value` and `--flag=value`. Throws std::invalid_argument.
inline Flags parse_flags(const std::vector<std::string>& words) {
  Flags flags;
  for (auto word = words.begin(); word != words.end(); ++word) {
    const std::string flag = word->substr(0, word->find('='));
    const auto value = [&] {
      if (flag != *word) return word->substr(flag.size() + 1);
      if (++word == words.end()) throw std::invalid_argument(flag + " needs a value");
      return *word;
    };
    if (flag == "--help" || flag == "-h") {
      flags.help = true;
    } else if (flag == "--data") {
      flags.data = value();
    } else if (flag == "--epochs") {
      flags.epochs = parse_integer(flag, value(), 1);
    } else if (flag == "--cores") {
      flags.cores = parse_integer(flag, value(), 1);
    } else if (flag == "--seed") {
      flags.seed = parse_integer<std::int64_t>(flag, value(), 0);
    } else {
      throw std::invalid_argument("unknown argument '" + *word + "'; see --help");
    }
  }
  if (flags.data.empty() && !flags.help)
    throw std::invalid_argument("--data is needed; see --help");
  return flags;
}
