#pragma once

#include <functional>
#include <stop_token>
#include <string>

namespace shardloop {

/// Tells a person what is at `path`, by calling `print` with each line. It may be a record file,
/// however compressed; an event file; a checkpoint's prefix or one of its files; a SavedModel;
/// or a folder with checkpoints, events or SavedModels.
///
/// Every record is read and checked. Damage throws DataLossError, after all that came before it has
/// been described. Of a checkpoint, only the index is read.
void inspect(const std::string& path, const std::function<void(const std::string&)>& print,
             const std::stop_token& stop = {});

}  // namespace shardloop
