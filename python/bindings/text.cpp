// Keras's preprocessing of text. Programs edit a Tokenizer's dictionaries, so Python keeps those.

#include "shardloop/text.h"

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "bindings.h"
#include "data/vocabulary.h"

namespace shardloop::python {
namespace {

// A string may hold lone surrogates, and gets them back.
constexpr const char* kKeepSurrogates = "surrogatepass";

std::string text_bytes(nb::handle text) {
  if (!nb::isinstance<nb::str>(text)) {
    nb::raise_type_error("expected a str, but found %s", nb::inst_name(text).c_str());
  }
  const auto bytes =
      nb::steal<nb::bytes>(PyUnicode_AsEncodedString(text.ptr(), "utf-8", kKeepSurrogates));
  if (!bytes.is_valid()) throw nb::python_error();
  return {bytes.c_str(), bytes.size()};
}

nb::object word_object(const std::string& word) {
  nb::object text = nb::steal(PyUnicode_DecodeUTF8(word.data(), std::ssize(word), kKeepSurrogates));
  if (!text.is_valid()) throw nb::python_error();
  return text;
}

// `rule` is (filters, lower, separator, characters).
WordOptions word_options(const nb::tuple& rule) {
  return {text_bytes(rule[0]), nb::cast<bool>(rule[1]), text_bytes(rule[2]),
          nb::cast<bool>(rule[3])};
}

// A list is already cut into words. A tuple is too, and keeps its case.
data::Words words_in(nb::handle text, const WordOptions& options) {
  if (PyErr_CheckSignals() != 0) throw nb::python_error();
  const bool is_list = nb::isinstance<nb::list>(text);
  if (!is_list && !nb::isinstance<nb::tuple>(text)) return split_words(text_bytes(text), options);
  data::Words words;
  for (const nb::handle word : text) {
    words.push_back(text_bytes(word));
    if (is_list && options.lower) words.back() = data::lower_case(words.back());
  }
  return words;
}

nb::list split_text(nb::handle text, const nb::tuple& rule) {
  nb::list words;
  for (const std::string& word : split_words(text_bytes(text), word_options(rule))) {
    words.append(word_object(word));
  }
  return words;
}

// Both `known` and the first result are lists of (word, uses, texts).
nb::tuple count_words(const nb::list& texts, const nb::tuple& rule, const nb::list& known) {
  std::vector<WordCount> counts;
  for (const nb::handle count : known) {
    counts.push_back(
        {text_bytes(count[0]), nb::cast<std::int64_t>(count[1]), nb::cast<std::int64_t>(count[2])});
  }
  data::WordCounter counter(std::move(counts));
  const WordOptions options = word_options(rule);
  for (const nb::handle text : texts) counter.add_text(words_in(text, options));
  nb::list all;
  for (const WordCount& count : counter.counts()) {
    all.append(nb::make_tuple(word_object(count.word), count.uses, count.texts));
  }
  return nb::make_tuple(all, counter.ranking());
}

WordNumbers number_text(nb::handle text, const nb::tuple& rule, const nb::dict& numbers,
                        std::int64_t limit, std::optional<std::int64_t> unknown) {
  const auto find = [&](const std::string& word) {
    const nb::handle number = PyDict_GetItem(numbers.ptr(), word_object(word).ptr());
    return number.is_valid() ? std::optional(from_python<std::int64_t>(number)) : std::nullopt;
  };
  return data::number_words(words_in(text, word_options(rule)), find, limit, unknown);
}

nb::tuple place_sequences(const std::vector<std::int64_t>& lengths,
                          std::optional<std::int64_t> length, bool pad_end, bool cut_end) {
  const data::PaddedRows padded = data::place_rows(lengths, {length, pad_end, cut_end});
  nb::list rows;
  for (const auto& [from, to, count] : padded.rows) rows.append(nb::make_tuple(from, to, count));
  return nb::make_tuple(padded.length, rows);
}

void bind_text(nb::module_& module) {
  module.def("split_text", split_text);
  module.def("count_words", count_words);
  module.def("number_text", number_text, nb::arg(), nb::arg(), nb::arg(), nb::arg(),
             nb::arg().none());
  module.def("place_sequences", place_sequences, nb::arg(), nb::arg().none(), nb::arg(), nb::arg());
}

const Area kTextArea(bind_text);

}  // namespace
}  // namespace shardloop::python
