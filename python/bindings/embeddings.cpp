// An estimator's embedding tables, and the rules by which they learn.

#include "bindings.h"
#include "nn/embedding_parts.h"
#include "train/estimator/shard_plan.h"

namespace shardloop::python {
namespace {

namespace tables = embeddings;

template <class Check>
void check_tables_argument(const Check& check) {
  try {
    check();
  } catch (const Error& error) {
    raise_build_error(error);
  }
}

// `x` has the members of the rule that `kind` names, in order.
tables::Rule table_rule_of(std::string_view kind, const std::vector<double>& x) {
  if (kind == "Adagrad") return tables::Adagrad{x.at(0)};
  if (kind == "ProximalAdagrad") return tables::ProximalAdagrad{x.at(0), x.at(1), x.at(2)};
  if (kind == "Momentum") return tables::Momentum{x.at(0), x.at(1) != 0};
  if (kind == "RMSProp") return tables::RMSProp{x.at(0), x.at(1), x.at(2)};
  if (kind == "Adam") return tables::Adam{x.at(0), x.at(1), x.at(2), x.at(3) != 0, x.at(4) != 0};
  if (kind == "Ftrl")
    return tables::Ftrl{x.at(0), x.at(1), x.at(2), x.at(3), x.at(4), x.at(5) != 0};
  return tables::Sgd{};
}

tables::Limits table_limits_of(nb::handle pair) {
  tables::Limits limits;
  if (!pair[0].is_none()) limits.low = from_python<double>(pair[0]);
  if (!pair[1].is_none()) limits.high = from_python<double>(pair[1]);
  return limits;
}

tables::Schedule table_schedule_of(nb::handle function) {
  return function.is_none() ? nullptr : from_python<tables::Schedule>(function);
}

// From an `_Update` of tf/tpu/embedding.py.
tables::Update table_update_of(nb::handle given) {
  return {.rule = table_rule_of(from_python<std::string>(given.attr("kind")),
                                from_python<std::vector<double>>(given.attr("settings"))),
          .learning_rate = from_python<double>(given.attr("learning_rate")),
          .learning_rate_at = table_schedule_of(given.attr("learning_rate_at")),
          .accumulates = from_python<bool>(given.attr("accumulates")),
          .gradient_limits = table_limits_of(given.attr("gradient_limits")),
          .weight_limits = table_limits_of(given.attr("weight_limits")),
          .weight_decay = from_python<double>(given.attr("weight_decay")),
          .decay_follows_rate = from_python<bool>(given.attr("decay_follows_rate"))};
}

// Python makes the variables, so these tables have no initialisers.
void set_embeddings(EstimatorOptions& options, const nb::list& given_tables,
                    const nb::list& features, nb::handle multiplier) {
  tables::Options& made = options.embeddings.emplace();
  for (const nb::handle table : given_tables) {
    made.tables.push_back({.name = from_python<std::string>(table[0]),
                           .rows = from_python<std::int64_t>(table[1]),
                           .width = from_python<std::int64_t>(table[2]),
                           .combiner = static_cast<Combiner>(from_python<int>(table[3])),
                           .update = table_update_of(table[4])});
  }
  for (const nb::handle feature : features) {
    made.features.push_back({from_python<std::string>(feature[0]),
                             from_python<std::string>(feature[1]),
                             from_python<std::int64_t>(feature[2]), from_python<bool>(feature[3])});
  }
  made.gradient_multiplier = table_schedule_of(multiplier);
  check_tables_argument([&] { train::check_estimator_options(options); });
}

void bind_embeddings(nb::module_& module) {
  module.def("set_embeddings", set_embeddings, nb::arg(), nb::arg(), nb::arg(), nb::arg().none());
  module.def("check_table_update", [](nb::handle update) {
    check_tables_argument([&] { tables::check_update(table_update_of(update)); });
  });
}

const Area kEmbeddingsArea(bind_embeddings);

}  // namespace
}  // namespace shardloop::python
