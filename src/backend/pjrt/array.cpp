#include "backend/pjrt/array.h"

#include <utility>

#include "core/errors.h"
#include "core/shapes.h"
#include "core/tensors.h"

namespace shardloop::pjrt {

Shape stored_shape(const ir::Type& type) {
  return type.replicas == 1 ? type.shape : with_axis(type.shape, 0, type.replicas);
}

Array::Array(ir::Type type, Tensor tensor, bool borrowed)
    : type_(std::move(type)), host_(std::move(tensor)), borrowed_(borrowed) {}

Array::Array(ir::Type type, std::vector<cpu::Box> boxes)
    : type_(std::move(type)), boxes_(std::move(boxes)) {}

Array::Array(ir::Type type, Client& client, hlo::Spread spread, Buffers buffers)
    : type_(std::move(type)), client_(&client), spread_(spread), buffers_(std::move(buffers)) {}

ArrayPtr Array::pushed(const ArrayPtr& stack, ArrayPtr row) {
  auto result = std::make_shared<Array>(stack->type_, stack->boxes_);
  result->rows_ = stack->rows_;
  if (stack->rows_ == nullptr) {
    result->rows_ = std::make_shared<Arrays>();
  } else if (std::ssize(*stack->rows_) != stack->row_count_) {
    const auto first = stack->rows_->begin();
    result->rows_ = std::make_shared<Arrays>(first, first + stack->row_count_);
  }
  result->rows_->push_back(std::move(row));
  result->row_count_ = stack->row_count_ + 1;
  return result;
}

ArrayPtr Array::row(std::int64_t index, const ir::Type& type, Poll poll) {
  if (index >= 0 && index < row_count_ && boxes_[0].tensor().shape()[0] == 0 &&
      (*rows_)[index]->type_ == type) {
    return (*rows_)[index];
  }
  Tensor tensor = uninitialized_tensor(type.dtype, stored_shape(type));
  std::byte* next = tensor.bytes();
  for (const cpu::Box& box : boxes(poll)) {
    const Tensor own = box.tensor().rows(index, index + 1).reshaped(type.shape);
    copy_elements(type.dtype, next, own.bytes(), own.size());
    next += type.bytes();
  }
  return std::make_shared<Array>(type, tensor);
}

std::vector<cpu::Box> Array::boxes(Poll poll) {
  std::vector<cpu::Box> each = boxes_;
  if (!type_.is_dynamic()) {
    const Tensor all = on_host(poll);
    for (int replica = 0; replica < type_.replicas; ++replica) {
      each.emplace_back(type_.replicas == 1 ? all
                                            : all.rows(replica, replica + 1).reshaped(type_.shape));
    }
  }
  for (std::int64_t i = 0; i < row_count_; ++i) {
    const std::vector<cpu::Box> row = (*rows_)[i]->boxes(poll);
    for (std::size_t replica = 0; replica < each.size(); ++replica) {
      each[replica] = each[replica].pushed(row[replica % row.size()].tensor());
    }
  }
  return each;
}

bool Array::start_download() {
  bool rows_are_away = false;
  for (std::int64_t i = 0; i < row_count_; ++i) rows_are_away |= (*rows_)[i]->start_download();
  const std::lock_guard lock(mutex_);
  if (host_.has_value() || buffers_.empty()) return rows_are_away || download_ != nullptr;
  host_ = uninitialized_tensor(type_.dtype, stored_shape(type_));
  const int parts = type_.replicas == 1 ? 1 : spread_.devices;
  const std::int64_t share = type_.replicas / parts;
  download_ = std::make_shared<Completion>(parts);
  for (int part = 0; part < parts; ++part) {
    client_->download(buffers_[part * spread_.partitions],
                      parts == 1 ? host_ : host_.rows(part * share, (part + 1) * share), download_);
  }
  return true;
}

bool Array::has_arrived() const {
  const std::lock_guard lock(mutex_);
  return host_.has_value() && (download_ == nullptr || download_->is_done());
}

Tensor Array::on_host(Poll poll) {
  std::unique_lock lock(mutex_);
  // Another thread's `own` may drop the host's copy at any time.
  while (!host_.has_value() || download_ != nullptr) {
    const std::shared_ptr<Completion> awaited = download_;
    lock.unlock();
    if (awaited == nullptr) {
      ensure(start_download() || has_arrived(), "a static value is somewhere");
    } else {
      awaited->expect_success(poll);
    }
    lock.lock();
    if (download_ == awaited) download_ = nullptr;
  }
  return host_;
}

Buffer Array::upload_to(Client& client, hlo::Spread spread, int device) const {
  if (type_.replicas == 1) {
    return client.upload(type_.dtype, type_.shape.dims(), host_.bytes(), device);
  }
  const std::int64_t share = type_.replicas / spread.devices;
  const std::int64_t skipped = device / spread.partitions * share * type_.bytes();
  return client.upload(type_.dtype, with_axis(type_.shape, 0, share).dims(),
                       host_.bytes() + skipped, device);
}

Buffers Array::on_devices(Client& client, hlo::Spread spread, Poll poll) {
  std::unique_lock lock(mutex_);
  if (client_ != nullptr && client_ != &client) {
    // A variable that sessions on two back ends share.
    lock.unlock();
    const Tensor tensor = on_host(poll);
    lock.lock();
    if (!host_.has_value()) host_ = tensor.clone();
    buffers_.clear();
  }
  client_ = &client;
  if (buffers_.empty()) spread_ = spread;
  const bool is_on_host = host_.has_value() && download_ == nullptr;
  for (int device = static_cast<int>(buffers_.size()); device < spread.devices * spread.partitions;
       ++device) {
    buffers_.push_back(is_on_host ? upload_to(client, spread, device)
                                  : client.copy(buffers_[0], device));
  }
  return buffers_;
}

bool Array::is_borrowed() const {
  const std::lock_guard lock(mutex_);
  return borrowed_;
}

void Array::own() {
  const std::lock_guard lock(mutex_);
  if (std::exchange(borrowed_, false)) host_ = buffers_.empty() ? host_.clone() : Tensor();
}

void Array::borrow(const Tensor& equal) {
  const std::lock_guard lock(mutex_);
  host_ = equal;
  borrowed_ = true;
  download_ = nullptr;
}

}  // namespace shardloop::pjrt
