#pragma once

#include <string>
#include <vector>

#include "bindings.h"
#include "shardloop/saver.h"

namespace shardloop::python {

/// Each item is a key and a variable; for a part, then the whole's shape and the offset.
inline std::vector<KeyedVariable> keyed_variables_of(const nb::list& items) {
  std::vector<KeyedVariable> variables;
  for (const nb::handle item : items) {
    variables.push_back({from_python<std::string>(item[0]), from_python<Variable>(item[1])});
    if (nb::len(item) == 2) continue;
    variables.back().part = {from_python<Dims>(item[2]), from_python<Dims>(item[3])};
  }
  return variables;
}

}  // namespace shardloop::python
