#include "shardloop/embedding.h"

#include <algorithm>
#include <array>
#include <cmath>

#include <utility>

#include "core/errors.h"
#include "graph/scopes.h"
#include "ir/table_rows.h"
#include "nn/cross_shard.h"
#include "nn/embedding_parts.h"
#include "nn/operands.h"
#include "ops/call.h"
#include "ops/embedding_ops.h"
#include "shardloop/gradients.h"
#include "shardloop/hosts.h"
#include "shardloop/layers.h"
#include "shardloop/ops.h"
#include "shardloop/replicas.h"

namespace shardloop::embeddings {
namespace {

using ir::RowRule;
using ir::RowUpdate;

// All that follows from a rule.
struct RulePlan {
  RowRule rule;
  std::vector<TablePart> slots;
  std::vector<double> settings;
  bool variant = false;
  bool every_row = false;
};

double checked_setting(double value, bool holds, std::string_view name, std::string_view range) {
  if (!holds || !std::isfinite(value)) invalid("{} must be {}, not {}", name, range, value);
  return value;
}

double positive(double value, std::string_view name) {
  return checked_setting(value, value > 0, name, "positive");
}

double not_negative(double value, std::string_view name) {
  return checked_setting(value, value >= 0, name, "at least 0");
}

double fraction(double value, std::string_view name) {
  return checked_setting(value, value >= 0 && value < 1, name, "between 0 and 1");
}

RulePlan plan_of(const Sgd& /*rule*/) { return {RowRule::kSgd}; }

RulePlan plan_of(const Adagrad& rule) {
  return {RowRule::kAdagrad,
          {{"/Adagrad", positive(rule.initial_accumulator, "the initial accumulator")}}};
}

RulePlan plan_of(const ProximalAdagrad& rule) {
  return {RowRule::kProximalAdagrad,
          {{"/ProximalAdagrad", positive(rule.initial_accumulator, "the initial accumulator")}},
          {not_negative(rule.l1, "l1"), not_negative(rule.l2, "l2")}};
}

RulePlan plan_of(const Momentum& rule) {
  return {RowRule::kMomentum, {{"/Momentum"}}, {rule.momentum}, rule.nesterov};
}

RulePlan plan_of(const RMSProp& rule) {
  return {RowRule::kRmsProp,
          {{"/RMSProp/ms"}, {"/RMSProp/mom"}},
          {rule.decay, rule.momentum, not_negative(rule.epsilon, "epsilon")}};
}

RulePlan plan_of(const Adam& rule) {
  return {RowRule::kAdam,
          {{"/Adam/m"}, {"/Adam/v"}},
          {fraction(rule.beta1, "beta1"), fraction(rule.beta2, "beta2"),
           positive(rule.epsilon, "epsilon")},
          rule.epsilon_inside_root,
          !rule.lazy};
}

RulePlan plan_of(const Ftrl& rule) {
  const double power = rule.learning_rate_power;
  return {
      RowRule::kFtrl,
      {{"/Ftrl", not_negative(rule.initial_accumulator, "the initial accumulator")}, {"/Ftrl_1"}},
      {checked_setting(power, power <= 0, "learning_rate_power", "at most 0"),
       not_negative(rule.l1, "l1"), not_negative(rule.l2, "l2"), rule.beta},
      rule.scales_linear};
}

RulePlan plan_rule(const Rule& rule) {
  return std::visit([](const auto& chosen) { return plan_of(chosen); }, rule);
}

std::array<float, 2> checked_limits(const Limits& limits, std::string_view of) {
  const std::array both{static_cast<float>(limits.low), static_cast<float>(limits.high)};
  if (both[0] < both[1] || (both[0] == both[1] && std::isfinite(both[0]))) return both;
  invalid("{} cannot be clipped to [{}, {}]", of, limits.low, limits.high);
}

RowUpdate row_update_of(const Update& update) {
  const RulePlan plan = plan_rule(update.rule);
  const auto flag = [](bool holds, std::int64_t bit) { return holds ? bit : 0; };
  RowUpdate rows{.rule = plan.rule,
                 .flags = flag(plan.variant, RowUpdate::kVariant) |
                          flag(update.accumulates, RowUpdate::kAccumulates) |
                          flag(plan.every_row, RowUpdate::kEveryRow) |
                          flag(update.decay_follows_rate, RowUpdate::kDecayFollowsRate),
                 .gradient_limits = checked_limits(update.gradient_limits, "gradients"),
                 .weight_limits = checked_limits(update.weight_limits, "weights"),
                 .weight_decay = static_cast<float>(update.weight_decay)};
  std::ranges::transform(plan.settings, rows.settings.begin(),
                         [](double setting) { return static_cast<float>(setting); });
  const bool clips =
      std::ranges::any_of(rows.gradient_limits, [](float limit) { return std::isfinite(limit); });
  if (!update.accumulates && (clips || plan.every_row)) {
    invalid("{} needs gradient accumulation",
            clips ? "clipping gradients" : "Adam that is not lazy");
  }
  return rows;
}

template <class Named>
std::size_t index_of_name(const std::vector<Named>& all, std::string_view name,
                          std::string_view kind) {
  const auto found = std::ranges::find(all, name, &Named::name);
  if (found == all.end()) invalid("there is no {} '{}'", kind, name);
  return found - all.begin();
}

template <class Named>
void expect_own_names(const std::vector<Named>& all, std::string_view kind) {
  for (std::size_t i = 0; i < all.size(); ++i) {
    if (!all[i].name.empty() && index_of_name(all, all[i].name, kind) == i) continue;
    invalid("each {} needs a name of its own, and '{}' is none", kind, all[i].name);
  }
}

const Feature& feature_named(const Options& options, std::string_view name) {
  return options.features[index_of_name(options.features, name, "feature")];
}

Value scheduled(const Graph& graph, const Schedule& schedule) {
  return nn::as(graph, schedule(global_step(graph).read()), DType::kFloat32);
}

// In the shape of the bags' sums.
Value gradient_of_sums(const Lookup& lookup, const Value& gradient, const Value& multiplier) {
  const Shape& shape = lookup.activations.shape();
  const Dims flat{shape.elements() / shape[-1], shape[-1]};
  if (!gradient) return zeros(lookup.activations.graph(), flat, DType::kFloat32);
  if (gradient.dtype() != DType::kFloat32 || !gradient.shape().is_compatible_with(shape)) {
    invalid("the gradient of feature '{}' must be float32{}, not {}{}", lookup.feature, shape,
            gradient.dtype(), gradient.shape());
  }
  return reshape(multiplier ? gradient * multiplier : gradient, flat);
}

}  // namespace

void expect_one_host(int hosts) {
  if (hosts == 1) return;
  fail(ErrorCode::kUnimplemented,
       "an embedding table is stored once, and cannot be shared by {} hosts; run on one", hosts);
}

void check_update(const Update& update) { row_update_of(update); }

void check_options(const Options& options) {
  expect_own_names(options.tables, "table");
  expect_own_names(options.features, "feature");
  for (const Table& table : options.tables) {
    if (table.rows < 1 || table.rows > ir::kMostTableRows || table.width < 1) {
      invalid("table '{}' cannot have {} rows of width {}: there must be 1 to {}, none empty",
              table.name, table.rows, table.width, ir::kMostTableRows);
    }
    if (std::ranges::count(options.features, table.name, &Feature::table) == 0) {
      invalid("table '{}' is not used by any feature", table.name);
    }
    check_update(table.update);
  }
  for (const Feature& feature : options.features) {
    table_index(options, feature.table);
    if (feature.max_length >= 0) continue;
    invalid("feature '{}' cannot have a length of {}", feature.name, feature.max_length);
  }
}

std::size_t table_index(const Options& options, std::string_view name) {
  return index_of_name(options.tables, name, "table");
}

std::vector<TablePart> parts_of(const Rule& rule) {
  std::vector<TablePart> parts = plan_rule(rule).slots;
  parts.insert(parts.begin(), TablePart());
  return parts;
}

Variable make_part(const Graph& graph, const Table& table, const TablePart& part) {
  Initializer initializer =
      part.suffix.empty() ? table.initializer : constant_initializer(part.initial);
  if (!initializer) {
    initializer = truncated_normal_initializer(0, 1 / std::sqrt(static_cast<double>(table.width)));
  }
  return get_variable(graph, table.name + std::string(part.suffix), {table.rows, table.width},
                      initializer, {.trainable = false});
}

Lookup pack(const Options& options, const Feature& feature, const std::vector<Value>& given,
            std::int64_t batch, bool may_be_short) {
  const Table& table = options.tables[table_index(options, feature.table)];
  const Graph graph = given[0].graph();
  ops::Operands operands(given.begin(), given.begin() + 3);
  if (feature.weighted) operands.emplace_back(nn::as(graph, given[3], DType::kFloat32));
  const Attrs attrs{{"feature", feature.name},
                    {"table", table.name},
                    {"rows", table.rows},
                    {"batch", batch},
                    {"max_length", feature.max_length},
                    {"combiner", static_cast<std::int64_t>(table.combiner)},
                    {"may_be_short", may_be_short}};
  const std::vector<Value> outputs =
      ops::call_in(graph, ops::kPackIds, operands, attrs, "embedding_ids").outputs();
  return {.lengths = outputs.back(),
          .feature = feature.name,
          .bags = {outputs.begin(), outputs.end() - 1}};
}

Operation sum_bags(const Value& table, const std::vector<Value>& bags) {
  return add_op(table.graph(), ops::kLookUpRows, {table, bags[0], bags[1], bags[2]}, {},
                "embedding_rows");
}

Value as_activations(const Feature& feature, const Operation& sums) {
  Value flat = sums.output(0);
  if (feature.max_length == 0) return flat;
  const Shape& shape = flat.shape();
  return reshape(flat, Dims{shape[0] / feature.max_length, feature.max_length, shape[1]});
}

Operation update_tables(const Options& options, const std::vector<std::vector<Variable>>& variables,
                        const std::vector<Lookup>& lookups, const std::vector<Value>& gradients) {
  if (lookups.empty() || lookups.size() != gradients.size()) {
    invalid("an update needs lookups, and a gradient for each; there are {} and {}", lookups.size(),
            gradients.size());
  }
  const Graph graph = lookups[0].activations.graph();
  if (replica_count(graph) > 1) expect_one_host(host_count());
  const graph::CallScope scope(graph, {}, "update_embeddings");
  const Value multiplier =
      options.gradient_multiplier ? scheduled(graph, options.gradient_multiplier) : Value();
  std::vector<ops::Operands> listed(options.tables.size());
  for (std::size_t i = 0; i < lookups.size(); ++i) {
    const Lookup& lookup = lookups[i];
    ops::Operands& own = listed[table_index(options, feature_named(options, lookup.feature).table)];
    own.insert(own.end(), lookup.bags.begin(), lookup.bags.end());
    own.emplace_back(gradient_of_sums(lookup, gradients[i], multiplier));
  }
  std::vector<Operation> updates;
  for (std::size_t i = 0; i < listed.size(); ++i) {
    if (listed[i].empty()) continue;
    const Update& update = options.tables[i].update;
    ops::Operands operands(variables[i].begin(), variables[i].end());
    operands.emplace_back(update.learning_rate_at
                              ? scheduled(graph, update.learning_rate_at)
                              : constant(graph, update.learning_rate, DType::kFloat32));
    operands.insert(operands.end(), listed[i].begin(), listed[i].end());
    RowUpdate rows = row_update_of(update);
    if (options.tables[i].sharding == Sharding::kDiv) rows.flags |= RowUpdate::kOwnedInBlocks;
    updates.push_back(ops::call_in(graph, ops::kUpdateRows[rows.slots()], operands,
                                   {{"update", rows.ints()}}, "table"));
  }
  return group(graph, updates, scope.prefix());
}

Tables::Tables(const Graph& graph, Options options) : options_(std::move(options)) {
  check_options(options_);
  for (const Table& table : options_.tables) {
    std::vector<Variable>& own = variables_.emplace_back();
    for (const TablePart& part : parts_of(table.update.rule)) {
      own.push_back(make_part(graph, table, part));
    }
  }
}

Lookup Tables::look_up(std::string_view feature, const SparseValue& ids, std::int64_t batch,
                       const Value& weights) const {
  const Feature& found = feature_named(options_, feature);
  if (found.weighted != static_cast<bool>(weights)) {
    invalid("feature '{}' {}", feature, found.weighted ? "needs weights" : "is not weighted");
  }
  Lookup lookup = pack(options_, found, {ids.indices, ids.values, ids.dense_shape, weights}, batch);
  lookup.activations =
      as_activations(found, sum_bags(variables(found.table)[0].handle(), lookup.bags));
  return lookup;
}

Operation Tables::apply_gradients(const std::vector<Lookup>& lookups,
                                  const std::vector<Value>& gradients) const {
  return update_tables(options_, variables_, lookups, gradients);
}

Operation Tables::minimize(const Value& loss, const std::vector<Lookup>& lookups) const {
  std::vector<Value> values(lookups.size());
  std::ranges::transform(lookups, values.begin(), &Lookup::activations);
  const std::vector<Gradient> found = gradients({nn::share_of_loss(loss, {})}, values);
  std::ranges::transform(found, values.begin(), [](const Gradient& gradient) {
    return gradient ? gradient.dense() : Value();
  });
  return apply_gradients(lookups, values);
}

const std::vector<Variable>& Tables::variables(std::string_view table) const {
  return variables_[table_index(options_, table)];
}

}  // namespace shardloop::embeddings
