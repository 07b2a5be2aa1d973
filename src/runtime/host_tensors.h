#pragma once

// Tensors on their way between hosts.

#include <cstdint>
#include <stop_token>
#include <string_view>
#include <vector>

#include "core/hosts.h"
#include "shardloop/tensor.h"

namespace shardloop::runtime {

/// Of its type, shape and elements.
std::uint32_t checksum(const Tensor& tensor);

/// The positions at which the hosts' lists, which must be equally long, are not all the same.
std::vector<std::size_t> disagreements(Hosts& hosts, const HostPurpose& purpose,
                                       const std::vector<std::uint32_t>& checksums, HostPoll poll);

/// A copy of the first host's `tensor`, of at most 2 GiB. The others' need have no value.
Tensor first_hosts_tensor(Hosts& hosts, const Tensor& tensor, HostPoll poll);

/// The first host's `tensors`. Only those that differ are sent.
std::vector<Tensor> as_on_first_host(std::string_view activity, std::vector<Tensor> tensors,
                                     const std::stop_token& stop = {});

/// As `cpu::Host::exchange`.
void exchange(Hosts& hosts, const Dims& ints, const std::vector<Tensor>& own,
              std::vector<Tensor>& results, HostPoll poll);

}  // namespace shardloop::runtime
