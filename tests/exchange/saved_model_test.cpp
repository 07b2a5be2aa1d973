#include "shardloop/saved_model.h"

#include <algorithm>
#include <filesystem>
#include <functional>
#include <set>
#include <string>

#include "checks.h"
#include "core/temp_folder.h"
#include "exchange/expansions.h"
#include "exchange/op_signatures.h"
#include "exchange/restore_op.h"
#include "ops/table.h"
#include "shardloop/file_system.h"
#include "shardloop/lookup.h"
#include "shardloop/ops.h"

namespace shardloop {
namespace {

// Writes a model from one string to whatever `body` makes of it.
std::string write_text_model(const TempFolder& root,
                             const std::function<Value(const Value&)>& body) {
  const Graph graph;
  const Value x = placeholder(graph, DType::kString, {});
  const Value y = body(x);
  Session session = started(graph);
  std::string folder = root.path() / "model";
  write_saved_model(folder, session, {{kDefaultSignature, {{{"x", x}}, {{"y", y}}}}});
  return folder;
}

Tensor ask_model(SavedModel& model, const Tensor& x) {
  const Signature& call = model.signatures.at(kDefaultSignature);
  return model.session.eval(call.outputs.at("y"), {{call.inputs.at("x"), x}});
}

Value contents_of(const Value& path) { return add_op(path.graph(), "ReadFile", {path}).output(0); }

TEST(SavedModel, KeepsVariablesAndSignatures) {
  const TempFolder root;
  const Graph graph;
  const Value x = placeholder(graph, DType::kFloat32, {kUnknown}, "x");
  const Variable scale = make_variable(graph, 1.0);
  const Value y = x * scale;
  Session session = started(graph);
  session.run(scale.assign(3.0));
  const std::string folder = root.path() / "a/1";
  const Signatures signatures{{kDefaultSignature, {{{"x", x}}, {{"y", y}}, kRegressMethod}}};
  write_saved_model(folder, session, signatures);
  EXPECT_EQ(files().list(root.path() / "a"), Texts{"1"});
  EXPECT_TRUE(fails(ErrorCode::kAlreadyExists, {folder},
                    [&] { write_saved_model(folder, session, signatures); }));

  SavedModel model = load_saved_model(folder);
  EXPECT_EQ(numbers(ask_model(model, floats({1, 2}))), (Numbers{3, 6}));
  EXPECT_EQ(model.signatures.at(kDefaultSignature).method, kRegressMethod);
  EXPECT_EQ(model.signatures.at(kDefaultSignature).inputs.at("x").shape(), Shape{kUnknown});
  EXPECT_TRUE(fails(ErrorCode::kNotFound, {"[other]", "[serve]"},
                    [&] { load_saved_model(folder, {.tags = {"other"}}); }));
  root.write("a/1/variables/variables.data-00000-of-00001", "1234");
  EXPECT_TRUE(fails(ErrorCode::kDataLoss, {folder}, [&] { load_saved_model(folder); }));
}

TEST(SavedModel, AFailedExportLeavesNothing) {
  const TempFolder root;
  const Graph graph;
  const Value y = make_variable(graph, 1.0).read();
  Session session(graph);
  EXPECT_TRUE(fails(ErrorCode::kFailedPrecondition, {"uninitialized"}, [&] {
    write_saved_model(root.path() / "1", session, {{kDefaultSignature, {{}, {{"y", y}}}}});
  }));
  EXPECT_EQ(files().list(root.path()), Texts{});
}

TEST(ConfinedModel, FillsItsTablesFromItsAssets) {
  const TempFolder root;
  const std::string words = root.write("words.txt", "a\nb\n");
  const std::string folder = write_text_model(
      root, [&](const Value& x) { return LookupTable::vocabulary(x.graph(), words).lookup(x); });
  files().remove(words);
  SavedModel model = load_saved_model(folder, {.confined = true});
  EXPECT_EQ(model.assets.at("words.txt"), folder + "/assets/words.txt");
  EXPECT_EQ(numbers(ask_model(model, Tensor::scalar(std::string("b")))), Numbers{1});
}

TEST(ConfinedModel, ReadsOnlyInsideItsFolder) {
  const TempFolder root;
  const std::string folder = write_text_model(root, contents_of);
  const std::string inside = root.write("model/own.txt", "own");
  const std::string beside = root.write("model2/other.txt", "other");
  SavedModel model = load_saved_model(folder, {.confined = true});
  EXPECT_EQ(ask_model(model, Tensor::scalar(inside)).item<std::string>(), "own");
  const std::string joined = folder + "/" + beside;
  for (const std::string& path : {beside, folder + "/../model2/other.txt", "file://" + beside,
                                  joined, folder, std::string()}) {
    EXPECT_TRUE(fails(ErrorCode::kPermissionDenied, {"outside its folder"}, [&] {
      ask_model(model, Tensor::scalar(path));
    })) << path;
  }
  SavedModel trusted = load_saved_model(folder);
  EXPECT_EQ(ask_model(trusted, Tensor::scalar(beside)).item<std::string>(), "other");

  std::filesystem::create_symlink(beside, folder + "/link");
  EXPECT_TRUE(fails(ErrorCode::kPermissionDenied, {"link"},
                    [&] { load_saved_model(folder, {.confined = true}); }));
}

TEST(ConfinedModel, CannotWrite) {
  const TempFolder root;
  const std::string folder = write_text_model(root, [](const Value& path) {
    const ControlDependencies after(path.graph(),
                                    {add_op(path.graph(), "WriteFile", {path, path})});
    return identity(path);
  });
  EXPECT_TRUE(fails(ErrorCode::kPermissionDenied, {"WriteFile"},
                    [&] { load_saved_model(folder, {.confined = true}); }));
}

TEST(SliceSpec, IsReadAsItIsWritten) {
  EXPECT_EQ(exchange::slice_spec_text({{4, 5}, {2, 0}}, {1, 5}), "4 5 2,1:0,5");
  const exchange::SliceSpec spec = exchange::parse_slice_spec("4 5 2,1:-").value();
  EXPECT_EQ(spec.part.whole, (Shape{4, 5}));
  EXPECT_EQ(spec.part.offset, (Dims{2, 0}));
  EXPECT_EQ(spec.sizes, (Dims{1, 5}));
  for (const char* text : {"4", "4 3,2", "4 5 -", "4 -:-", "4 -1,2", "x -"}) {
    EXPECT_TRUE(refuses({text}, [&] { exchange::parse_slice_spec(text); })) << text;
  }
}

// A new op gets a row in op_signatures.cpp, an expansion, or a place here.
TEST(OpSignatures, CoverTheTable) {
  std::set<std::string_view> unwritten;
  for (const graph::OpDef& def : ops::op_table()) {
    const bool attached = std::ranges::any_of(def.attrs, [](const graph::AttrDef& attr) {
      return attr.required &&
             std::holds_alternative<std::shared_ptr<const graph::Attachment>>(attr.value);
    });
    if (exchange::find_signature(def.name) == nullptr && !exchange::has_expansion(def.name) &&
        !attached && !def.name.starts_with('_')) {
      unwritten.insert(def.name);
    }
  }
  EXPECT_EQ(unwritten, (std::set<std::string_view>{"PyFunc", "PyFuncStateless", "RecurrenceGrad",
                                                   "SummaryBuckets", "TPUReplicate"}));
}

}  // namespace
}  // namespace shardloop
