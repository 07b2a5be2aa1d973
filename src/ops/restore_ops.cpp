// The op through which an initialiser reads a checkpoint.

#include "ops/restore_ops.h"

#include "graph/resources.h"
#include "io/checkpoint_files.h"
#include "ops/rules.h"
#include "shardloop/checkpoint.h"

namespace shardloop::ops {
namespace {

// Saves each of a model's hundreds of initialisers from reading the index again.
class OpenCheckpoint final : public graph::Resource {
 public:
  CheckpointReader at(const std::string& prefix) {
    const std::scoped_lock lock(mutex_);
    const std::optional<double> time = io::checkpoint_time(prefix);
    if (!reader_ || time != time_) reader_ = CheckpointReader(prefix);
    time_ = time;
    return *reader_;
  }

 private:
  std::mutex mutex_;
  std::optional<CheckpointReader> reader_;
  std::optional<double> time_;
};

std::vector<Tensor> restore_from_checkpoint(const OpUse& op, const std::vector<Tensor>& /*none*/) {
  KeyedTensor keyed{op.attr<std::string>("key"),
                    uninitialized_tensor(op.attr<DType>("dtype"), op.attr<Shape>("shape"))};
  if (const auto& whole = op.attr<Shape>("whole"); whole.has_rank()) {
    keyed.part = {whole, op.attr<Dims>("offset")};
  }
  op.run().poll();
  const auto& prefix = op.attr<std::string>("prefix");
  op.run().resources().get<OpenCheckpoint>("checkpoint:" + prefix)->at(prefix).read_into({keyed});
  return {keyed.tensor};
}

}  // namespace

void define_restore_ops(OpTable& table) {
  // Unlike TensorFlow's RestoreV2 it has a static shape, and so can write into its variable.
  table.push_back({
      .name = kRestoreOp,
      .attrs = {required("prefix", std::string()),
                required("key", std::string()),
                required("dtype", DType()),
                required("shape", Shape()),
                {"whole", Shape::unknown()},
                {"offset", Dims()}},
      .infer = [](const OpUse& op) -> ValueInfos {
        return {{dtype_attr(op, "dtype", graph::kHeld), op.attr<Shape>("shape")}};
      },
      .gradient = no_gradient,
      .host = restore_from_checkpoint,
      .effect = true,
  });
}

}  // namespace shardloop::ops
