#include "graph/cell.h"

#include <utility>
#include <variant>

namespace shardloop::graph {

SharedCell::SharedCell(std::string name, const Tensor& initial, bool trainable)
    : Cell{initial.clone(), true},
      name(std::move(name)),
      trainable(trainable),
      identity(fresh_identity()) {}

std::shared_ptr<SharedCell> shared_cell(const Node& node) {
  if (node.def->form != Form::kVariable) return nullptr;
  const auto& attachment = std::get<std::shared_ptr<const Attachment>>(node.attrs.at("cell"));
  return std::const_pointer_cast<SharedCell>(
      std::dynamic_pointer_cast<const SharedCell>(attachment));
}

std::int64_t fresh_identity() {
  static std::atomic<std::int64_t> last{0};
  return last.fetch_add(1, std::memory_order_relaxed) + 1;
}

}  // namespace shardloop::graph
