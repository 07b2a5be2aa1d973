// The short notations, and the ops that take text apart, give a result or a typed error.

#include <algorithm>

#include "backend/pjrt/plugins.h"
#include "dist/task.h"
#include "exchange/restore_op.h"
#include "fuzz/target.h"
#include "io/paths.h"
#include "ops/hash_table.h"
#include "shardloop/shardloop.h"
#include "train/estimator/shard_plan.h"

namespace shardloop::fuzz {
namespace {

// It opens no socket, whatever the address.
class NoNetwork final : public dist::Transport {
  struct Port final : dist::Listener {
    int port() const override { return 1; }
  };

 public:
  std::unique_ptr<dist::Connection> connect(const std::string& /*address*/,
                                            const dist::Credentials& /*credentials*/) override {
    return nullptr;
  }
  std::unique_ptr<dist::Listener> listen(dist::ListenOptions /*options*/,
                                         std::string& /*failure*/) override {
    return std::make_unique<Port>();
  }
};

void parse_address(const std::string& text) {
  NoNetwork network;
  const dist::Task task(network, {{"ps", {text}}}, "ps", 0, {});
}

void parse_equation(const std::string& text) {
  const Graph graph;
  const Value cube = placeholder(graph, DType::kFloat32, {2, 2, 2});
  const std::vector<Operand> inputs(std::min<std::size_t>(std::ranges::count(text, ',') + 1, 4),
                                    cube);
  einsum(text, inputs);
}

void parse_pattern(const std::string& text) {
  // A mount keeps the pattern inside the folder.
  static const std::string root = [] {
    const std::string folder = scratch_folder() + "/bucket";
    files().make_folders(folder + "/a");
    write_file(folder + "/a/b-1", "");
    mount("fuzz://bucket", folder);
    return "fuzz://bucket/";
  }();
  io::join_path(io::folder_of(text), io::name_of(text));
  glob(root + text);
}

void parse_value_name(const std::string& text) {
  const Graph graph;
  placeholder(graph, DType::kFloat32, {}, "a/b");
  graph.value(text);
}

void parse_loop_length(const std::string& text) {
  ReplicaOptions options;
  train::parse_loop_length(text, options);
}

void parse_vocabulary(const std::string& text) {
  const std::string path = scratch_folder() + "/vocabulary";
  write_file(path, text);
  const Graph graph;
  const Value table = constant(graph, Tensor::scalar(std::string("table:0,9,1,/columns")));
  const Operation fill =
      add_op(graph, "InitializeTableFromTextFileV2", {table, constant(graph, Tensor::scalar(path))},
             {{"key_index", std::int64_t{1}}, {"value_index", std::int64_t{0}}});
  LookupTable::vocabulary(graph, path);
  Session(graph, {.threads = 1}).run({tables_initializer(graph), fill});
}

struct Notation {
  std::string sample;
  void (*parse)(const std::string&);
};

const std::vector<Notation>& notations() {
  static const std::vector<Notation> all{
      {"[::1]:2222", parse_address},
      {"...ij,jkk->i...k", parse_equation},
      {"*/[^c-e]-\\1?", parse_pattern},
      {"a/b:0", parse_value_name},
      {"90s", parse_loop_length},
      {"0.5\t7\n-2\t8\n", parse_vocabulary},
      {"cuda:a=0.9,fast_products=true", [](const std::string& text) { pjrt::parse_backend(text); }},
      {"4 5 2,1:-", [](const std::string& text) { exchange::parse_slice_spec(text); }},
      {"table:0,7,9,2,/words", [](const std::string& text) { ops::TableKind::of(text); }},
      {Topology::of_cores(2).serialize(), [](const std::string& text) { Topology::parse(text); }}};
  return all;
}

// The first byte chooses the notation.
bool try_notation(std::string_view input) {
  if (input.empty()) return false;
  const Notation& notation = notations()[static_cast<unsigned char>(input[0]) % notations().size()];
  return succeeds([&] { notation.parse(std::string(input.substr(1))); });
}

Inputs notation_samples() {
  Inputs seeds;
  for (const Notation& notation : notations()) {
    seeds.push_back(static_cast<char>(seeds.size()) + notation.sample);
  }
  return seeds;
}

std::vector<Value> text_ops(const Value& text, const Value& separator) {
  const Graph graph = text.graph();
  const Value texts = reshape(text, {1});
  const Value two = constant(graph, 2);
  const Attrs characters{{"unit", std::string("UTF8_CHAR")}};
  const Tensor zero = Tensor::of(std::vector{0.0F});
  return {add_op(graph, "StringSplit", {texts, separator}).output(1),
          add_op(graph, "StringSplitV2", {texts, separator}).output(1),
          add_op(graph, "StringLength", {text}, characters).output(0),
          add_op(graph, "Substr", {text, -two, two}, characters).output(0),
          add_op(graph, "StringUpper", {text}, {{"encoding", std::string("utf-8")}}).output(0),
          decode_raw(text, DType::kUInt8),
          decode_csv(text, {zero, Tensor::of(Inputs{""})}, {.columns = {0, 2}})[1]};
}

// The first byte is the separator.
bool try_words(std::string_view input) {
  static const Graph graph;
  static const Value text = placeholder(graph, DType::kString, {});
  static const Value separator = placeholder(graph, DType::kString, {});
  static const std::vector<Value> results = text_ops(text, separator);
  static Session session(graph, {.threads = 1});
  const std::string first(input.substr(0, 1));
  const std::string rest(input.substr(first.size()));
  bool taken = succeeds([&] {
    split_words(rest, {.separator = first});
    split_words(rest, {.characters = true});
  });
  const Feeds feeds{{text, Tensor::scalar(rest)}, {separator, Tensor::scalar(first)}};
  for (const Value& result : results)
    taken = succeeds([&] { session.eval(result, feeds); }) && taken;
  return taken;
}

const Registration kNotation("notation", {try_notation, notation_samples});
const Registration kWords("words",
                          {try_words, [] { return Inputs{" 1.5,Straße İ  😀,\"a, b\""}; }});

}  // namespace
}  // namespace shardloop::fuzz
