// Whatever a MetaGraphDef holds, reading it gives a graph or a typed error. The same goes for a
// SavedModel, binary or text, that is inspected, loaded as the server does, and called.

#include <google/protobuf/text_format.h>

#include <algorithm>
#include <chrono>
#include <vector>

#include "exchange/model_folder.h"
#include "fuzz/target.h"
#include "io/report.h"
#include "proto/meta_graph.pb.h"
#include "shardloop/shardloop.h"

namespace shardloop::fuzz {
namespace {

// Small, so that a change to the file is likely to reach an op that runs.
std::vector<Signature> sample_calls(const Graph& graph, const std::string& words) {
  using Values = std::vector<Value>;
  const Value x = placeholder(graph, DType::kFloat32, {kUnknown, 4}, "x");
  const Value text = placeholder(graph, DType::kString, {kUnknown}, "text");
  const Value w = make_variable(graph, Tensor(DType::kFloat32, {4, 4})).read();
  const Value image = reshape(x, {-1, 2, 2, 1});
  const auto twice = [](const Values& in) { return Results(in[0] * 2); };
  const ParsedFeatures parsed = parse_example(
      text, {{"a", FixedLenFeature{{}, DType::kInt64, 0}}, {"b", VarLenFeature{DType::kString}}});
  std::vector<Signature> calls;
  for (const Value& y :
       {argmax(softmax(matmul(x, w) + 1), 1), einsum("bi,ij->bj", {x, w}),
        max_pool(conv2d(image, reshape(w, {2, 2, 1, 4}), {.padding = Padding::kSame})),
        gather(concat({transpose(w, {1, 0}), slice(x, {0, 0}, {1, 4})}, 0), {1, 4}),
        reduce_sum(one_hot(top_k(tile(x, {1, 2}), 2).indices, 8), 1),
        cond(
            reduce_max(x) > 0, [&] { return identity(x); }, [&] { return -x; })[0],
        repeat(graph, 2, twice, {x})[0], recurrent(reshape(x, {-1, 2, 2}), 2)}) {
    calls.push_back({{{"x", x}}, {{"y", y}}});
  }
  for (const Value& y : {parsed.dense.at("a"), sparse_to_dense(string_split(text)),
                         LookupTable::vocabulary(graph, words).lookup(text)}) {
    calls.push_back({{{"x", text}}, {{"y", y}}});
  }
  return calls;
}

std::string model_folder() { return scratch_folder() + "/saved"; }

// It leaves the variables and assets, which all the models share, in `model_folder`.
const std::vector<proto::SavedModel>& sample_models() {
  static const auto models = [] {
    const std::string words = scratch_folder() + "/words.txt";
    write_file(words, "a\nb\n");
    const Graph graph;
    const std::vector<Signature> calls = sample_calls(graph, words);
    Session session(graph);
    session.run(variables_initializer(graph));
    std::vector<proto::SavedModel> written;
    for (const Signature& call : calls) {
      if (is_folder(model_folder())) files().remove_tree(model_folder());
      write_saved_model(model_folder(), session, {{kDefaultSignature, call}});
      exchange::read_model_file(model_folder(), written.emplace_back());
    }
    files().remove(model_folder() + "/saved_model.pb");
    return written;
  }();
  return models;
}

bool try_meta_graph(std::string_view bytes) {
  return succeeds([&] {
    const Graph graph;
    exchange::read_meta_graph(graph, bytes, {.confinement = model_folder()});
    exchange::graph_def_bytes(graph, {});
  });
}

Inputs meta_graphs() {
  Inputs seeds;
  for (const auto& model : sample_models())
    seeds.push_back(model.meta_graphs(0).SerializeAsString());
  return seeds;
}

void call_with_zeros(Session& session, const Signature& call) {
  Feeds feeds;
  for (const auto& [key, input] : call.inputs) {
    Dims dims = input.shape().has_rank() ? input.shape().dims() : Dims();
    std::ranges::replace(dims, kUnknown, 2);
    if (Shape(dims).elements() > 1 << 16) return;
    feeds.push_back({input, Tensor(input.dtype(), dims)});
  }
  for (const auto& [key, output] : call.outputs) {
    session.eval(output, feeds, {.timeout = std::chrono::seconds(5)});
  }
}

bool try_model_file(const std::string& name, std::string_view contents) {
  sample_models();
  const std::string path = model_folder() + "/" + name;
  write_file(path, contents);
  const bool taken = succeeds([] {
    exchange::report_model(model_folder(), io::Report([](const std::string& /*line*/) {}, {}));
    SavedModel model = load_saved_model(model_folder(), {.confined = true, .session{.threads = 1}});
    for (const auto& [key, call] : model.signatures) call_with_zeros(model.session, call);
  });
  files().remove(path);
  return taken;
}

Inputs binary_models() {
  Inputs seeds;
  for (const auto& model : sample_models()) seeds.push_back(model.SerializeAsString());
  return seeds;
}

Inputs text_models() {
  google::protobuf::TextFormat::Printer printer;
  printer.SetSingleLineMode(true);
  Inputs seeds;
  for (const auto& model : sample_models()) printer.PrintToString(model, &seeds.emplace_back());
  return seeds;
}

const Registration kGraph("graph", {try_meta_graph, meta_graphs});
const Registration kBinaryModel("saved_model", {[](std::string_view bytes) {
                                                  return try_model_file("saved_model.pb", bytes);
                                                },
                                                binary_models});
const Registration kTextModel(
    "saved_model_text",
    {[](std::string_view text) { return try_model_file("saved_model.pbtxt", text); }, text_models});

}  // namespace
}  // namespace shardloop::fuzz
