#pragma once

#include <array>
#include <cstddef>
#include <exception>
#include <string>

#include "backend/pjrt/abi.h"

namespace shardloop::pjrt {

/// One of the interface's structs, with zeros behind it for the fields of later versions. Plugins
/// take a struct that is larger than theirs, but none that is smaller.
template <class Struct>
struct Padded {
  explicit Padded(const Struct& given) : fields(given) { fields.header = {sizeof(Padded)}; }

  Struct fields;
  std::array<std::byte, 256> later{};
};

/// A loaded library that offers PJRT. It is never unloaded. Thread-safe.
class Plugin {
 public:
  /// Throws NotFoundError if the file cannot be loaded or is no plugin, and
  /// FailedPreconditionError if its version will not do.
  static const Plugin& at(const std::string& path);

  /// Such as "0.81".
  std::string version() const;

  /// Gives the arguments back, with what the plugin has filled in, or throws its error.
  template <class Arguments>
  Arguments call(const Arguments& arguments) const {
    Padded<Arguments> padded(arguments);
    if (abi::Error* error = function(Arguments::kSlot)(&padded)) {
      std::rethrow_exception(take_error(error));
    }
    return padded.fields;
  }

  /// For letting go of something, where nothing could be done about an error.
  template <class Arguments>
  void release(const Arguments& arguments) const {
    Padded<Arguments> padded(arguments);
    if (abi::Error* error = function(Arguments::kSlot)(&padded)) take_error(error);
  }

  /// Frees `error`, and gives the Error that means the same.
  std::exception_ptr take_error(abi::Error* error) const;

 private:
  explicit Plugin(const abi::Api& api) : api_(&api) {}
  abi::Function function(int slot) const { return (&api_->first_function)[slot]; }

  const abi::Api* api_;
};

}  // namespace shardloop::pjrt
