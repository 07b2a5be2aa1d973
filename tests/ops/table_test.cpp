#include "ops/table.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cstdlib>
#include <set>
#include <string>

#include "backend/pjrt/plugins.h"
#include "ops/harness.h"
#include "ops/host_rules.h"
#include "ops/image_ops.h"
#include "ops/restore_ops.h"
#include "ops/step_report.h"

namespace shardloop::trial {
namespace {

using testing::IsEmpty;

class OpTest : public testing::TestWithParam<const Subject*> {};

TEST_P(OpTest, MatchesItsReference) {
  const Subject& subject = *GetParam();
  ASSERT_FALSE(subject.cases.empty());
  for (std::size_t i = 0; i < subject.cases.size() && !HasFailure(); ++i) {
    SCOPED_TRACE("case " + std::to_string(i));
    try_case(subject, subject.cases[i]);
  }
}

TEST_P(OpTest, MatchesItsReferenceOnADevice) {
  const char* backend = std::getenv("SHARDLOOP_TEST_BACKEND");
  if (backend == nullptr && !pjrt::is_installed("xla-cpu")) {
    GTEST_SKIP() << "xla-cpu-pjrt is not installed";
  }
  // A back end that is asked for by name gets the longer trial.
  try_on_device(*GetParam(), backend != nullptr ? backend : "xla-cpu", backend != nullptr);
}

TEST(OpTable, EveryNumericPrimitiveIsTriedOnADevice) {
  std::string text;
  for (const Subject& subject : subjects().all()) text += device_program(subject);
  std::vector<std::string> missing;
  const auto expect = [&](const std::string& name, bool with_ints) {
    const auto has = [&](char next) { return text.find(" = " + name + next) != std::string::npos; };
    if (!has('(') && !(with_ints && has('['))) missing.push_back(name);
  };
  for (int number = 0; number < static_cast<int>(ir::Prim::kFused); ++number) {
    const auto prim = static_cast<ir::Prim>(number);
    // tests/hlo has these two: one has no reference, and the other folds at the sizes here.
    if (prim == ir::Prim::kRandom || prim == ir::Prim::kIota) continue;
    expect(std::string(to_string(prim)), true);
  }
  for (int number = 0; number <= static_cast<int>(ir::Function::kShiftRight); ++number) {
    expect("function[" + std::to_string(number) + ']', false);
  }
  EXPECT_THAT(missing, IsEmpty());
}

std::vector<const Subject*> every_subject() {
  std::vector<const Subject*> all;
  for (const Subject& subject : subjects().all()) all.push_back(&subject);
  return all;
}

INSTANTIATE_TEST_SUITE_P(Table, OpTest, testing::ValuesIn(every_subject()),
                         [](const auto& entry) { return std::string(entry.param->def.name); });

// The families whose meaning lies in the order of a run, and which are tested with the runtime.
std::set<std::string_view> stateful_ops() {
  ops::OpTable table;
  ops::define_state_ops(table);
  ops::define_restore_ops(table);
  ops::define_update_ops(table);
  ops::define_embedding_ops(table);
  ops::define_control_flow_ops(table);
  ops::define_replica_ops(table);
  ops::define_step_report_ops(table);
  ops::define_callback_ops(table);
  ops::define_file_ops(table);
  ops::define_queue_ops(table);
  ops::define_reader_ops(table);
  ops::define_summary_ops(table);
  std::set<std::string_view> names;
  for (const graph::OpDef& def : table) names.insert(def.name);
  return names;
}

TEST(OpTable, EveryEntryIsComplete) {
  const std::set<std::string_view> stateful = stateful_ops();
  std::set<std::string_view> seen;
  std::vector<std::string> faults;
  for (const graph::OpDef& def : ops::op_table()) {
    const auto expect = [&](bool holds, const char* fault) {
      if (!holds) faults.push_back(std::string(def.name) + fault);
    };
    expect(seen.insert(def.name).second, " is defined twice");
    if (stateful.contains(def.name)) continue;
    // A lowering may have a host rule beside it, for dynamic shapes.
    const int ways = (def.lower || def.host ? 1 : 0) + (def.expand ? 1 : 0);
    expect(static_cast<bool>(def.infer), " has no shape rule");
    expect(def.gradient || def.expand, " has no gradient rule");
    expect(ways == (def.form == graph::Form::kPlain ? 1 : 0), " needs exactly one way to run");
  }
  EXPECT_THAT(faults, IsEmpty());
}

TEST(OpTable, EveryOpHasACase) {
  std::set<std::string_view> covered = stateful_ops();
  // Every case feeds placeholders. Random numbers and strings have no reference in doubles, and so
  // have test files of their own.
  covered.insert({"Placeholder", "AsString", "StringJoin"});
  // It takes what only Recurrence can give, and is tried as its gradient.
  covered.insert("RecurrenceGrad");
  // The ops on records, strings, sparse tensors, tables and images have differential cases instead.
  ops::OpTable by_example;
  for (const auto define :
       {ops::define_example_ops, ops::define_decoding_ops, ops::define_text_ops,
        ops::define_format_ops, ops::define_lookup_ops, ops::define_sparse_ops,
        ops::define_sparse_math_ops, ops::define_column_ops, ops::define_codec_ops,
        ops::define_resize_ops, ops::define_warp_ops, ops::define_color_ops, ops::define_box_ops,
        ops::define_suppression_ops}) {
    define(by_example);
  }
  ops::define_linear_system_ops(by_example);
  for (const graph::OpDef& def : by_example) covered.insert(def.name);
  for (const std::string_view type : kRandomOps) covered.insert(type);
  for (const Subject& subject : subjects().all()) covered.insert(subject.def.name);
  std::vector<std::string_view> missing;
  for (const graph::OpDef& def : ops::op_table()) {
    if (!covered.contains(def.name)) missing.push_back(def.name);
  }
  EXPECT_THAT(missing, IsEmpty());
}

}  // namespace
}  // namespace shardloop::trial
