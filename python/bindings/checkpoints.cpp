// Checkpoints, their state file and savers. All that touches a file runs without the GIL.

#include <nanobind/stl/tuple.h>

#include <algorithm>

#include "arrays.h"
#include "graph/node.h"
#include "hooks.h"
#include "io/checkpoint_files.h"
#include "keyed_variables.h"
#include "shardloop/saver.h"
#include "train/assignments.h"
#include "train/retention.h"

namespace shardloop::python {
namespace {

using KeptPairs = std::vector<std::pair<std::string, double>>;

KeptPairs pairs_of_kept(const std::vector<KeptCheckpoint>& kept) {
  KeptPairs pairs;
  for (const auto& [prefix, time] : kept) pairs.emplace_back(prefix, time);
  return pairs;
}

void define_checkpoint_reader(nb::module_& module) {
  nb::class_<CheckpointReader>(module, "CheckpointReader")
      .def(nb::init<const std::string&>(), nb::call_guard<WithoutGil>())
      .def("prefix", &CheckpointReader::prefix)
      .def("list",
           [](const CheckpointReader& reader) {
             nb::list all;
             for (const auto& [key, dtype, shape] : reader.list()) {
               all.append(nb::make_tuple(key, static_cast<int>(dtype), shape.dims()));
             }
             return all;
           })
      .def("read", [](const CheckpointReader& reader, const std::string& key) {
        Tensor tensor;
        block([&](const std::stop_token&) { tensor = reader.read(key); });
        return release_to_numpy(std::move(tensor));
      });
}

void define_checkpoint_files(nb::module_& module) {
  const nb::call_guard<WithoutGil> without_gil;
  module.def("checkpoint_time", io::checkpoint_time, without_gil);
  module.def("fail_without_checkpoint", io::fail_without_checkpoint, without_gil);
  module.def("remove_checkpoint", remove_checkpoint, without_gil);
  module.def("latest_checkpoint", latest_checkpoint, without_gil);
  module.def(
      "read_checkpoint_state",
      [](const std::string& folder, const std::string& file) {
        const std::optional<CheckpointState> state = read_checkpoint_state(folder, file);
        return state ? std::optional(std::tuple(state->latest, state->all, state->times,
                                                state->last_preserved))
                     : std::nullopt;
      },
      without_gil);
  module.def(
      "write_checkpoint_state",
      [](const std::string& folder, const std::string& file, const std::string& latest,
         const std::vector<std::string>& all, const std::vector<double>& times, double preserved) {
        write_checkpoint_state(folder, {latest, all, times, preserved}, file);
      },
      without_gil);
  module.def("wait_for_new_checkpoint",
             [](const std::string& folder, const std::string& last, double interval, double limit) {
               std::optional<std::string> found;
               block([&](const std::stop_token& stop) {
                 found = wait_for_new_checkpoint(
                     folder, last, {milliseconds_of(interval), milliseconds_of(limit), stop});
               });
               return found;
             });
}

void define_saver(nb::module_& module) {
  const nb::call_guard<WithoutGil> without_gil;
  nb::class_<Saver>(module, "Saver")
      .def("__init__",
           [](Saver* self, const nb::list& variables, int max_to_keep, double hours, bool reshape,
              bool relative, bool pad_step) {
             try {
               new (self) Saver(keyed_variables_of(variables),
                                {max_to_keep, hours, reshape, relative, pad_step});
             } catch (const Error& error) {
               raise_build_error(error);
             }
           })
      .def(
          "save",
          [](Saver& saver, OwnedSession& owner, const std::string& path,
             std::optional<std::int64_t> step, const std::string& state_file,
             const std::string& meta_suffix, const nb::dict& extra) {
            SaveOptions options{step, state_file, meta_suffix};
            for (const auto& [key, array] : extra) {
              options.extra.push_back({from_python<std::string>(key), from_python<Tensor>(array)});
            }
            std::string prefix;
            block([&](const std::stop_token& stop) {
              options.stop = stop;
              prefix = saver.save(*owner.session, path, options);
            });
            return prefix;
          },
          nb::arg(), nb::arg(), nb::arg().none(), nb::arg(), nb::arg(), nb::arg())
      .def("restore",
           [](Saver& saver, OwnedSession& owner, const CheckpointReader& reader) {
             block([&](const std::stop_token& stop) {
               saver.restore_from(*owner.session, reader, stop);
             });
           })
      .def(
          "last_checkpoints", [](Saver& saver) { return pairs_of_kept(saver.last_checkpoints()); },
          without_gil)
      .def(
          "set_last_checkpoints",
          [](Saver& saver, const KeptPairs& pairs) {
            std::vector<KeptCheckpoint> kept;
            for (const auto& [prefix, time] : pairs) kept.push_back({prefix, time});
            saver.set_last_checkpoints(std::move(kept));
          },
          without_gil)
      .def("recover_last_checkpoints", &Saver::recover_last_checkpoints, without_gil);

  using train::Retention;
  nb::class_<Retention>(module, "Retention")
      .def("__init__", [](Retention* self, int max_to_keep,
                          double hours) { new (self) Retention{true, max_to_keep, hours, true}; })
      .def("resume", &Retention::resume, without_gil)
      .def("record", &Retention::record, without_gil)
      .def("kept", [](const Retention& retention) { return pairs_of_kept(retention.kept); });
}

void bind_checkpoints(nb::module_& module) {
  define_checkpoint_reader(module);
  define_checkpoint_files(module);
  define_saver(module);
  // `named` are already under their keys in the checkpoint, and `names` are looked up among `all`.
  def_builder(module, "init_from_checkpoint",
              [](const Graph&, const std::string& path, const nb::list& named, const nb::list& all,
                 const std::vector<std::pair<std::string, std::string>>& names) {
                std::vector<KeyedVariable> variables = keyed_variables_of(named);
                for (KeyedVariable& keyed : train::assigned_variables(
                         keyed_variables_of(all), {names.begin(), names.end()})) {
                  variables.push_back(std::move(keyed));
                }
                init_from_checkpoint(variables, path);
              });
  module.def("shared_variables", [](const Graph& graph) {
    std::vector<Variable> all;
    for (const auto& entry : graph::Access::data(graph).shared_variables) {
      all.push_back(graph::Access::variable(*entry.second));
    }
    // The order of a hash table would decide that of the ops.
    std::ranges::sort(all, {}, &Variable::name);
    return all;
  });
}

const Area kCheckpointsArea(bind_checkpoints);

}  // namespace
}  // namespace shardloop::python
