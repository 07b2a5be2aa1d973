#include "runtime/host_tensors.h"

#include <algorithm>
#include <string>

#include "core/key.h"
#include "core/pause.h"
#include "core/tensors.h"
#include "io/coding.h"
#include "io/tensor_proto.h"
#include "ir/primitives.h"
#include "runtime/host_buckets.h"

namespace shardloop::runtime {
namespace {

using ir::HostMerge;

constexpr std::string_view kSendingTensor = "sending a tensor";

std::vector<Tensor> each_hosts_tensor(Hosts& hosts, const Tensor& tensor, HostPoll poll) {
  std::vector<Tensor> each;
  for (const std::string& bytes :
       hosts.meet({kSendingTensor}, io::serialize_tensor(tensor), poll)) {
    each.push_back(io::parse_tensor(bytes));
  }
  return each;
}

void give_result(Tensor& result, const Tensor& value) {
  if (result.has_value()) {
    copy_elements(value.dtype(), result.bytes(), value.bytes(), value.size());
  } else {
    result = value.clone();
  }
}

}  // namespace

std::uint32_t checksum(const Tensor& tensor) {
  std::uint32_t sum = io::crc32c(Key().add(tensor.dtype()).add(tensor.shape()).bytes());
  if (tensor.dtype() != DType::kString) {
    return io::crc32c(io::as_text(tensor.bytes(), tensor.size() * size_of(tensor.dtype())), sum);
  }
  for (const std::string& text : tensor.data<std::string>()) {
    sum = io::crc32c(text, sum + static_cast<std::uint32_t>(text.size()));
  }
  return sum;
}

std::vector<std::size_t> disagreements(Hosts& hosts, const HostPurpose& purpose,
                                       const std::vector<std::uint32_t>& checksums, HostPoll poll) {
  constexpr std::size_t kEach = sizeof(std::uint32_t);
  const std::string_view own = io::as_text(checksums.data(), checksums.size() * kEach);
  const std::vector<std::string> all =
      hosts.meet({purpose.activity, purpose.detail + checksums.size()}, own, poll);
  std::vector<std::size_t> positions;
  for (std::size_t i = 0; i < checksums.size(); ++i) {
    const auto differs = [&](const std::string& theirs) {
      return theirs.compare(i * kEach, kEach, own, i * kEach, kEach) != 0;
    };
    if (std::ranges::any_of(all, differs)) positions.push_back(i);
  }
  return positions;
}

Tensor first_hosts_tensor(Hosts& hosts, const Tensor& tensor, HostPoll poll) {
  const std::string bytes = hosts.index() == 0 ? io::serialize_tensor(tensor) : "";
  return io::parse_tensor(hosts.meet({kSendingTensor}, bytes, poll)[0]);
}

std::vector<Tensor> as_on_first_host(std::string_view activity, std::vector<Tensor> tensors,
                                     const std::stop_token& stop) {
  Hosts* hosts = Hosts::current();
  if (hosts == nullptr) return tensors;
  const auto poll = [&] { check_stop(stop, "the wait for the other hosts"); };
  std::vector<std::uint32_t> checksums(tensors.size());
  std::ranges::transform(tensors, checksums.begin(), checksum);
  for (const std::size_t i : disagreements(*hosts, {activity}, checksums, poll)) {
    tensors[i] = first_hosts_tensor(*hosts, tensors[i], poll);
  }
  return tensors;
}

void exchange(Hosts& hosts, const Dims& ints, const std::vector<Tensor>& own,
              std::vector<Tensor>& results, HostPoll poll) {
  struct Part {
    HostMerge merge;
    const Tensor* own;
    Tensor* result;
  };
  Key form;
  form.add_list(ints);
  HostBuckets buckets(hosts);
  std::vector<Part> firsts;
  std::vector<std::uint32_t> checksums;
  std::vector<Part> irregular;
  Tensor* result = results.data();
  for (std::size_t i = 0; i < own.size(); ++i) {
    const Part part{static_cast<HostMerge>(ints[1 + i]), &own[i], result};
    result += part.merge == HostMerge::kEach ? hosts.count() : 1;
    form.add(own[i].dtype());
    if (part.result->has_value()) form.add(own[i].shape());
    if (part.merge == HostMerge::kFirst) {
      firsts.push_back(part);
      checksums.push_back(checksum(own[i]));
    } else if (part.merge == HostMerge::kEach || own[i].dtype() == DType::kString) {
      irregular.push_back(part);
    } else {
      buckets.add(part.merge == HostMerge::kSum, own[i], *part.result);
    }
  }

  const auto turn = hosts.take_turn();
  const HostPurpose purpose{"exchanging values", std::uint64_t{io::crc32c(form.bytes())} << 32U};
  const std::vector<std::size_t> differing = disagreements(hosts, purpose, checksums, poll);
  buckets.run(poll);
  for (std::size_t i = 0; i < firsts.size(); ++i) {
    const Tensor& value = *firsts[i].own;
    const bool differs = std::ranges::binary_search(differing, i);
    give_result(*firsts[i].result, differs ? first_hosts_tensor(hosts, value, poll) : value);
  }
  for (const Part& part : irregular) {
    const std::vector<Tensor> each = each_hosts_tensor(hosts, *part.own, poll);
    for (int host = 0; host < hosts.count(); ++host) {
      if (part.merge == HostMerge::kEach) {
        give_result(part.result[host], each[host]);
      } else {
        std::ranges::copy(each[host].data<std::string>(),
                          part.result->data<std::string>().begin() + host * part.own->size());
      }
    }
  }
}

}  // namespace shardloop::runtime
