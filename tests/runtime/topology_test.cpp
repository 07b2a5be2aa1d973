#include <set>

#include "checks.h"

namespace shardloop {
namespace {

using namespace std::string_literals;

TEST(TopologyTest, EachCoreHasItsOwnPlaceInTheMesh) {
  const Graph graph;
  const Value serialized = add_op(graph, "ConfigureDistributedTPU", {}).output(0);
  for (const auto& [cores, mesh] : std::map<int, Dims>{
           {1, {1, 1, 1, 1}}, {7, {7, 1, 1, 1}}, {8, {2, 2, 1, 2}}, {600, {20, 15, 1, 2}}}) {
    const Topology found =
        Topology::parse(Session(graph, {.cores = cores}).eval(serialized).item<std::string>());
    EXPECT_EQ(found.mesh_shape, mesh);
    EXPECT_EQ(found.tasks, 1);
    std::set<Dims> places;
    for (auto at = found.coordinates.begin(); at != found.coordinates.end(); at += 4) {
      places.emplace(at, at + 4);
    }
    EXPECT_EQ(places.size(), cores);
  }
}

TEST(TopologyTest, FollowsTheWireFormat) {
  const Topology pair = Topology::of_cores(2);
  const std::string bytes = "\x0a\x04\1\1\1\2\x10\1\x18\2\x22\x08\0\0\0\0\0\0\0\1"s;
  EXPECT_EQ(pair.serialize(), bytes);
  // Repeated fields need not be packed, and newer writers add fields.
  EXPECT_EQ(Topology::parse("\x08\1\x08\1\x0a\2\1\2\x2a\1\xff"s + bytes.substr(6)), pair);
  for (std::size_t size = 0; size < bytes.size(); ++size) {
    // The mesh alone, or with tasks that have no devices, is complete.
    if (size == 6 || size == 8) continue;
    EXPECT_TRUE(refuses({"topology"}, [&] { Topology::parse(bytes.substr(0, size)); })) << size;
  }
  EXPECT_TRUE(refuses({"not a serialised"}, [] { Topology::parse(std::string(11, '\xff')); }));
  EXPECT_TRUE(refuses({"outside"}, [] { Topology{{1, 1, 1, 1}, 1, 1, {0, 1, 0, 0}}.serialize(); }));
}

TEST(TopologyTest, StartingOrStoppingTheSystemResetsTheQueues) {
  const Graph graph;
  InfeedQueue infeed(graph, {{DType::kInt32, {}}});
  const Value item = placeholder(graph, DType::kInt32, {});
  const Operation send = infeed.enqueue({{item}});
  const Value taken = rewrite(graph, [&](const Values&) { return infeed.dequeue(); })[0];
  Session session(graph);
  for (const char* type : {"ConfigureDistributedTPU", "ShutdownDistributedTPU"}) {
    session.run(send, {{item, Tensor::scalar(1)}});
    EXPECT_THROW(session.run(send), InvalidArgumentError);
    session.run(add_op(graph, type, {}));
    session.run(send, {{item, Tensor::scalar(2)}});
    EXPECT_EQ(session.eval(taken).item<std::int32_t>(), 2);
  }
}

}  // namespace
}  // namespace shardloop
