// Whatever a MetaGraphDef holds, reading it gives a graph or a typed error.

#include <cstddef>
#include <cstdint>
#include <string_view>

#include "exchange/meta_graph.h"
#include "shardloop/error.h"

// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer chooses the name.
extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  using namespace shardloop;  // NOLINT(google-build-using-namespace)
  try {
    const Graph graph;
    exchange::read_meta_graph(graph, std::string_view(reinterpret_cast<const char*>(data), size),
                              {.confinement = "model"});
    exchange::graph_def_bytes(graph, {});
  } catch (const Error& error) {
    if (error.code() == ErrorCode::kInternal) throw;
  }
  return 0;
}
