// Ops that cut, change, match and hash strings.

#include <farmhash.h>
#include <highwayhash/sip_hash.h>
#include <re2/re2.h>
#include <unicode/bytestream.h>
#include <unicode/casemap.h>

#include <algorithm>
#include <cstring>
#include <memory>
#include <utility>

#include "io/coding.h"
#include "io/text_fields.h"
#include "ops/host_rules.h"
#include "shardloop/strings.h"

namespace shardloop {
namespace ops {
namespace {

constexpr std::string_view kAsciiSpaces = " \t\n\v\f\r";

using Pieces = std::vector<std::string_view>;

ValueInfos infer_string_split(const OpUse& op) {
  op.expect_rank(0, 1);
  op.expect_rank(1, 0);
  return {{DType::kInt64, {kUnknown, 2}}, {DType::kString, {kUnknown}}, {DType::kInt64, {2}}};
}

// A sparse matrix, with a row of the pieces that `cut` appends for each string.
Tensors split_rows(const Tensor& input, FunctionRef<void(std::string_view, Pieces&)> cut) {
  Pieces pieces;
  Dims indices;
  std::int64_t widest = 0;
  for (std::int64_t row = 0; row < input.size(); ++row) {
    const std::int64_t before = std::ssize(pieces);
    cut(texts(input)[row], pieces);
    const std::int64_t count = std::ssize(pieces) - before;
    for (std::int64_t i = 0; i < count; ++i) indices.insert(indices.end(), {row, i});
    widest = std::max(widest, count);
  }
  Tensor values(DType::kString, {std::ssize(pieces)});
  std::ranges::copy(pieces, values.data<std::string>().begin());
  return {Tensor::of({values.size(), 2}, indices), values, Tensor::of(Dims{input.size(), widest})};
}

// Each byte of the delimiter separates. An empty one gives single bytes.
Tensors split_at_bytes(const OpUse& op, const Tensors& in) {
  const std::string& delimiters = texts(in[1])[0];
  const bool skip_empty = op.attr<bool>("skip_empty");
  return split_rows(in[0], [&](std::string_view text, Pieces& pieces) {
    if (delimiters.empty()) {
      for (const char& byte : text) pieces.emplace_back(&byte, 1);
      return;
    }
    for (std::size_t start = 0; !text.empty() && start <= text.size();) {
      const std::size_t end = std::min(text.find_first_of(delimiters, start), text.size());
      if (end > start || !skip_empty) pieces.push_back(text.substr(start, end - start));
      start = end + 1;
    }
  });
}

// The whole separator separates. An empty one stands for any run of white space.
Tensors split_at_separator(const OpUse& op, const Tensors& in) {
  const std::string& separator = texts(in[1])[0];
  const auto most = op.attr<std::int64_t>("maxsplit");
  return split_rows(in[0], [&](std::string_view text, Pieces& pieces) {
    for (std::int64_t splits = 0;; ++splits) {
      if (separator.empty() && most != 0) {
        text.remove_prefix(std::min(text.find_first_not_of(kAsciiSpaces), text.size()));
      }
      if (splits == most) {
        pieces.push_back(text);
        return;
      }
      if (separator.empty() && text.empty()) return;
      const std::size_t end =
          separator.empty() ? text.find_first_of(kAsciiSpaces) : text.find(separator);
      pieces.push_back(text.substr(0, end));
      if (end == std::string_view::npos && !separator.empty()) return;
      text.remove_prefix(end == std::string_view::npos ? text.size() : end + separator.size());
    }
  });
}

ValueInfos infer_reduce_join(const OpUse& op) {
  return {{DType::kString, shape_left_by(op.shape(0), op.ints(1), op.attr<bool>("keep_dims"))}};
}

// The positions of the elements that differ just along `axes`, of which the last varies fastest.
Dims offsets_along(const Shape& shape, const Dims& axes) {
  const Dims strides = row_major_strides(shape.dims());
  Dims offsets{0};
  for (const std::int64_t axis : axes) {
    Dims finer;
    for (const std::int64_t offset : offsets) {
      for (std::int64_t i = 0; i < shape[axis]; ++i) finer.push_back(offset + i * strides[axis]);
    }
    offsets = std::move(finer);
  }
  return offsets;
}

// The axis that is given first is joined first.
Tensors reduce_join_texts(const OpUse& op, const Tensors& in) {
  const Shape& shape = in[0].shape();
  Tensor result(DType::kString, infer_reduce_join(op)[0].shape);
  if (in[0].size() == 0) return {result};
  Dims joined;
  for (const std::int64_t axis : index_values(in[1])) {
    joined.insert(joined.begin(), normalize_axis(axis, shape.rank()));
  }
  Dims kept;
  for (int axis = 0; axis < shape.rank(); ++axis) {
    if (std::ranges::count(joined, axis) == 0) kept.push_back(axis);
  }
  const auto& separator = op.attr<std::string>("separator");
  const Dims parts = offsets_along(shape, joined);
  std::string* out = result.data<std::string>().data();
  for (const std::int64_t start : offsets_along(shape, kept)) {
    for (const std::int64_t part : parts) {
      if (part != 0) *out += separator;
      *out += texts(in[0])[start + part];
    }
    ++out;
  }
  return {result};
}

bool counts_characters(const OpUse& op) {
  const auto& unit = op.attr<std::string>("unit");
  if (unit != "BYTE" && unit != "UTF8_CHAR") invalid("'unit' is BYTE or UTF8_CHAR, not '{}'", unit);
  return unit == "UTF8_CHAR";
}

bool starts_character(char byte) { return (static_cast<std::uint8_t>(byte) & 0xc0U) != 0x80U; }

std::int64_t text_length(std::string_view text, bool characters) {
  return characters ? std::ranges::count_if(text, starts_character) : std::ssize(text);
}

// How many bytes the first `count` units take, or all if there are fewer.
std::size_t prefix_bytes(std::string_view text, std::int64_t count, bool characters) {
  if (!characters) return std::min(count, std::ssize(text));
  std::size_t end = 0;
  for (; end < text.size(); ++end) {
    if (!starts_character(text[end])) continue;
    if (count == 0) break;
    --count;
  }
  return end;
}

ValueInfos infer_substr(const OpUse& op) {
  counts_characters(op);
  return {{DType::kString, broadcast_shapes(op.shape(0), merge_shapes(op.shape(1), op.shape(2)))}};
}

Tensors substrings(const OpUse& op, const Tensors& in) {
  const bool characters = counts_characters(op);
  Tensor result(DType::kString, infer_substr(op)[0].shape);
  const Dims starts = index_values(in[1]);
  const Dims lengths = index_values(in[2]);
  for (std::int64_t i = 0; i < result.size(); ++i) {
    std::string_view text = texts(in[0])[broadcast_source(in[0].shape(), result.shape(), i)];
    const std::int64_t at = broadcast_source(in[1].shape(), result.shape(), i);
    const std::int64_t length = text_length(text, characters);
    if (starts[at] > length || starts[at] < -length) {
      invalid("'pos' {} is out of range for string {}, of length {}", starts[at], i, length);
    }
    text.remove_prefix(prefix_bytes(text, starts[at] + (starts[at] < 0 ? length : 0), characters));
    // In TensorFlow a negative length takes the remaining bytes, but no characters.
    const std::int64_t count = lengths[at] >= 0 ? lengths[at] : (characters ? 0 : length);
    result.data<std::string>()[i] = text.substr(0, prefix_bytes(text, count, characters));
  }
  return {result};
}

std::string with_unicode_case(const std::string& text, bool upper) {
  if (!std::in_range<std::int32_t>(text.size())) invalid("a string has {} bytes", text.size());
  std::string changed;
  icu::StringByteSink<std::string> sink(&changed);
  UErrorCode status = U_ZERO_ERROR;
  if (upper) {
    icu::CaseMap::utf8ToUpper("", 0, text, sink, nullptr, status);
  } else {
    icu::CaseMap::utf8ToLower("", 0, text, sink, nullptr, status);
  }
  if (U_FAILURE(status) != 0) invalid("cannot change a string's case: {}", u_errorName(status));
  return changed;
}

void define_case_change(OpTable& table, std::string_view name, bool upper) {
  table.push_back({
      .name = name,
      .inputs = {text_input("input")},
      .attrs = {{"encoding", ""}},
      .infer =
          [](const OpUse& op) {
            const auto& encoding = op.attr<std::string>("encoding");
            if (!encoding.empty() && encoding != "utf-8") {
              invalid("'encoding' is empty, for ASCII, or 'utf-8', not '{}'", encoding);
            }
            return like_first_input(op);
          },
      .gradient = no_gradient,
      .host =
          [upper](const OpUse& op, const Tensors& in) {
            const bool unicode = !op.attr<std::string>("encoding").empty();
            return map_texts(in[0], [&](const std::string& text) {
              if (unicode) return with_unicode_case(text, upper);
              std::string changed = text;
              for (char& c : changed) {
                if (upper ? c >= 'a' && c <= 'z' : c >= 'A' && c <= 'Z') c ^= 'a' ^ 'A';
              }
              return changed;
            });
          },
  });
}

// A pipeline applies the same few patterns to each record, and compiling one costs far more.
const RE2& compiled_pattern(const std::string& pattern) {
  constexpr std::size_t kKept = 32;
  thread_local std::vector<std::unique_ptr<RE2>> recent;
  for (const std::unique_ptr<RE2>& regex : recent) {
    if (regex->pattern() == pattern) return *regex;
  }
  auto regex = std::make_unique<RE2>(pattern, RE2::Quiet);
  if (!regex->ok()) invalid("Invalid pattern '{}': {}", pattern, regex->error());
  if (recent.size() == kKept) recent.erase(recent.begin());
  return *recent.emplace_back(std::move(regex));
}

// An attribute of the static form of an op is an input of the other.
std::string regex_argument(const OpUse& op, const Tensors& in, std::size_t input,
                           std::string_view name) {
  return in.size() > 1 ? in[input].item<std::string>() : op.attr<std::string>(name);
}

Tensors replace_matches(const OpUse& op, const Tensors& in) {
  const RE2& regex = compiled_pattern(regex_argument(op, in, 1, "pattern"));
  const std::string rewrite = regex_argument(op, in, 2, "rewrite");
  if (std::string fault; !regex.CheckRewriteString(rewrite, &fault)) {
    invalid("Invalid rewrite '{}': {}", rewrite, fault);
  }
  const bool all = op.attr<bool>("replace_global");
  return map_texts(in[0], [&](const std::string& text) {
    std::string changed = text;
    if (all) {
      RE2::GlobalReplace(&changed, regex, rewrite);
    } else {
      RE2::Replace(&changed, regex, rewrite);
    }
    return changed;
  });
}

Tensors match_wholly(const OpUse& op, const Tensors& in) {
  const RE2& regex = compiled_pattern(regex_argument(op, in, 1, "pattern"));
  Tensor result(DType::kBool, in[0].shape());
  std::ranges::transform(texts(in[0]), result.data<bool>().begin(),
                         [&](const std::string& text) { return RE2::FullMatch(text, regex); });
  return {result};
}

void define_regex_ops(OpTable& table) {
  const auto define = [&](std::string_view name, std::vector<InputDef> inputs,
                          std::vector<graph::AttrDef> attrs, bool replaces) {
    table.push_back({
        .name = name,
        .inputs = std::move(inputs),
        .attrs = std::move(attrs),
        .infer = [replaces](const OpUse& op) -> ValueInfos {
          return {{replaces ? DType::kString : DType::kBool, op.shape(0)}};
        },
        .gradient = no_gradient,
        .host = replaces ? replace_matches : match_wholly,
    });
  };
  const InputDef input = text_input("input");
  const graph::AttrDef pattern = required("pattern", "");
  const graph::AttrDef global{"replace_global", true};
  define("RegexReplace", {input, text_input("pattern"), text_input("rewrite")}, {global}, true);
  define("StaticRegexReplace", {input}, {pattern, required("rewrite", ""), global}, true);
  define("RegexFullMatch", {input, text_input("pattern")}, {}, false);
  define("StaticRegexFullMatch", {input}, {pattern}, false);
}

// MurmurHash64A, with the seed that TensorFlow's oldest hashing op has.
std::uint64_t murmur_hash(std::string_view text) {
  constexpr std::uint64_t kSeed = 0xdecafcaffeU;
  constexpr std::uint64_t kFactor = 0xc6a4a7935bd1e995U;
  const auto shuffled = [](std::uint64_t x) { return x ^ x >> 47U; };
  std::uint64_t hash = kSeed ^ text.size() * kFactor;
  for (; text.size() >= sizeof(hash); text.remove_prefix(sizeof(hash))) {
    const auto word = io::load_fixed<std::uint64_t>(text.data());
    hash = (hash ^ shuffled(word * kFactor) * kFactor) * kFactor;
  }
  if (!text.empty()) {
    std::uint64_t tail = 0;
    std::memcpy(&tail, text.data(), text.size());
    hash = (hash ^ tail) * kFactor;
  }
  return shuffled(shuffled(hash) * kFactor);
}

void define_hash(OpTable& table, std::string_view name, std::string_view input, bool keyed,
                 std::uint64_t (*hash)(const Dims& key, std::string_view text)) {
  table.push_back({
      .name = name,
      .inputs = {text_input(input)},
      .attrs = {required("num_buckets", std::int64_t{0})},
      .infer = [keyed](const OpUse& op) -> ValueInfos {
        const auto buckets = op.attr<std::int64_t>("num_buckets");
        if (buckets < 1) invalid("'num_buckets' cannot be {}", buckets);
        if (keyed && op.attr<Dims>("key").size() != 2) invalid("'key' must be two integers");
        return {{DType::kInt64, op.shape(0)}};
      },
      .gradient = no_gradient,
      .host = [=](const OpUse& op, const Tensors& in) -> Tensors {
        const auto buckets = static_cast<std::uint64_t>(op.attr<std::int64_t>("num_buckets"));
        const Dims key = keyed ? op.attr<Dims>("key") : Dims();
        Tensor result = uninitialized_tensor(DType::kInt64, in[0].shape());
        std::ranges::transform(texts(in[0]), result.data<std::int64_t>().begin(),
                               [&](const std::string& text) { return hash(key, text) % buckets; });
        return {result};
      },
  });
  if (keyed) table.back().attrs.push_back(required("key", Dims()));
}

void define_hash_ops(OpTable& table) {
  define_hash(table, "StringToHashBucket", "string_tensor", false,
              [](const Dims&, std::string_view text) { return murmur_hash(text); });
  define_hash(table, "StringToHashBucketFast", "input", false,
              [](const Dims&, std::string_view text) { return util::Fingerprint64(text); });
  define_hash(table, "StringToHashBucketStrong", "input", true,
              [](const Dims& key, std::string_view text) -> std::uint64_t {
                using highwayhash::HH_U64;
                const HH_U64 words[2]{static_cast<HH_U64>(key[0]), static_cast<HH_U64>(key[1])};
                return highwayhash::SipHash(words, text.data(), text.size());
              });
}

}  // namespace

void define_text_ops(OpTable& table) {
  table.push_back({
      .name = "StringSplit",
      .inputs = {text_input("input"), text_input("delimiter")},
      .attrs = {{"skip_empty", true}},
      .infer = infer_string_split,
      .gradient = no_gradient,
      .host = split_at_bytes,
  });
  table.push_back({
      .name = "StringSplitV2",
      .inputs = {text_input("input"), text_input("sep")},
      .attrs = {{"maxsplit", std::int64_t{-1}}},
      .infer = infer_string_split,
      .gradient = no_gradient,
      .host = split_at_separator,
  });
  table.push_back({
      .name = "ReduceJoin",
      .inputs = {text_input("inputs"), static_input("reduction_indices")},
      .attrs = {{"keep_dims", false}, {"separator", ""}},
      .infer = infer_reduce_join,
      .gradient = no_gradient,
      .host = reduce_join_texts,
  });
  table.push_back({
      .name = "StringLength",
      .inputs = {text_input("input")},
      .attrs = {{"unit", "BYTE"}},
      .infer = [](const OpUse& op) -> ValueInfos {
        counts_characters(op);
        return {{DType::kInt32, op.shape(0)}};
      },
      .gradient = no_gradient,
      .host = [](const OpUse& op, const Tensors& in) -> Tensors {
        const bool characters = counts_characters(op);
        Dims lengths;
        for (const std::string& x : texts(in[0])) lengths.push_back(text_length(x, characters));
        return {index_tensor(DType::kInt32, in[0].shape(), lengths)};
      },
  });
  table.push_back({
      .name = "Substr",
      .inputs = {text_input("input"), {"pos", kIndices}, {"len", kIndices}},
      .attrs = {{"unit", "BYTE"}},
      .infer = infer_substr,
      .gradient = no_gradient,
      .host = substrings,
  });
  table.push_back({
      .name = "StringStrip",
      .inputs = {text_input("input")},
      .infer = like_first_input,
      .gradient = no_gradient,
      .host =
          [](const OpUse&, const Tensors& in) {
            return map_texts(in[0],
                             [](const std::string& x) { return std::string(io::strip_spaces(x)); });
          },
  });
  define_case_change(table, "StringLower", false);
  define_case_change(table, "StringUpper", true);
  define_regex_ops(table);
  define_hash_ops(table);
}

}  // namespace ops

SparseValue string_split(const Operand& strings, std::string_view separator, const Name& name) {
  const Operation op =
      ops::call("StringSplitV2", {strings, Tensor::scalar(std::string(separator))}, {}, name).op();
  return {op.output(0), op.output(1), op.output(2)};
}

Value string_to_number(const Operand& strings, DType dtype, const Name& name) {
  return ops::call("StringToNumber", {strings}, {{"out_type", dtype}}, name);
}

Value regex_replace(const Operand& strings, std::string_view pattern, std::string_view rewrite,
                    const Name& name) {
  return ops::call("StaticRegexReplace", {strings},
                   {{"pattern", std::string(pattern)}, {"rewrite", std::string(rewrite)}}, name);
}

Value hash_bucket(const Operand& strings, std::int64_t buckets, const Name& name) {
  return ops::call("StringToHashBucketFast", {strings}, {{"num_buckets", buckets}}, name);
}

}  // namespace shardloop
