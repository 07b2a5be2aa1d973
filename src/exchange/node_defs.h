#pragma once

// Attributes and names, as a NodeDef holds them.

#include <cstdint>
#include <set>
#include <string>
#include <string_view>

#include "exchange/op_signatures.h"
#include "proto/graph.pb.h"
#include "shardloop/graph.h"

namespace shardloop::exchange {

/// The version of the GraphDefs that we write, and the latest that we read: TensorFlow 2.15's.
inline constexpr int kGraphVersion = 1645;
/// On a resource variable that was a reference variable.
inline constexpr const char* kReferenceAttr = "_shardloop_reference";
/// The ending of the node that does the writing for an `Assign`, which itself becomes a read.
inline constexpr const char* kWriteEnding = "/write";

using NodeDefs = google::protobuf::RepeatedPtrField<proto::NodeDef>;
using TypeNames = std::set<std::string>;

/// Such as "Enter, Merge, Switch".
std::string listed(const TypeNames& types);

void set_attr(proto::NodeDef& node, const std::string& name, const Attr& value);
/// An empty value if there is no such attribute.
const proto::AttrValue& attr_of(const proto::NodeDef& node, const std::string& name);
/// `value` as the same kind of attribute as `like`. Throws if it is of another.
Attr attr_from_proto(const proto::AttrValue& value, const Attr& like);

/// How many tensors the argument stands for in this node.
std::int64_t length_of(const Argument& argument, const proto::NodeDef& node);

/// The "a" of "a", "a:1", "a:output:1" and "^a".
std::string_view node_name_of(std::string_view input);
/// The number after the last colon, or 0 without one.
std::int64_t output_number_of(std::string_view input);

}  // namespace shardloop::exchange
