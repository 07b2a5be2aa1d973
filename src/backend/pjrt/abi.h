#pragma once

// The part of PJRT's C interface that we use, in our own words.
//
// A plugin is a table of functions, each of which takes one struct. A struct that has a `kSlot` is
// such an argument, and is named after its function. Each lists only the leading fields that
// matter to us: a plugin is handed it with zeros behind, which is what later fields default to.
// tests/python/test_pjrt_abi.py compares every offset, size and slot with OpenXLA's header.

#include <cstddef>
#include <cstdint>

namespace shardloop::pjrt::abi {

inline constexpr int kMajorVersion = 0;
/// The oldest that we have run.
inline constexpr int kOldestMinorVersion = 81;

struct Buffer;
struct Client;
struct Description;
struct Device;
struct Error;
struct Event;
struct LoadedExecutable;

enum class ValueType : int { kString = 0, kInt64 = 1, kFloat = 3, kBool = 4 };

enum class BufferType : int {
  kPred = 1,
  kS8 = 2,
  kS16 = 3,
  kS32 = 4,
  kS64 = 5,
  kU8 = 6,
  kU16 = 7,
  kU32 = 8,
  kU64 = 9,
  kF16 = 10,
  kF32 = 11,
  kF64 = 12,
  kBf16 = 13,
  kC64 = 14,
  kC128 = 15,
};

/// How every struct begins.
struct Header {
  std::size_t size;
  void* extensions;
};

struct ApiVersion {
  Header header;
  int major;
  int minor;
};

using Function = Error* (*)(void* arguments);

/// What `GetPjrtApi` gives. The table goes on for as far as its header says.
struct Api {
  Header header;
  ApiVersion version;
  Function first_function;
};

struct NamedValue {
  Header header;
  const char* name;
  std::size_t name_size;
  ValueType type;
  /// A pointer, or a number or flag in the first bytes.
  std::uint64_t value;
  std::size_t value_size;
};

struct Program {
  Header header;
  const char* code;
  std::size_t code_size;
  const char* format;
  std::size_t format_size;
};

struct BufferMemoryLayoutTiled {
  Header header;
  const std::int64_t* minor_to_major;
  std::size_t rank;
  const std::int64_t* tile_dims;
  const std::size_t* tile_ranks;
  std::size_t tile_count;
};

/// The kind that follows is zero for a tiled one.
struct BufferMemoryLayout {
  Header header;
  BufferMemoryLayoutTiled tiled;
};

struct ExecuteOptions {
  Header header;
  void* send_callbacks;
  void* receive_callbacks;
  std::size_t send_count;
  std::size_t receive_count;
  int launch_id;
  const std::int64_t* not_donated;
  std::size_t not_donated_count;
};

/// This function and the next return nothing.
struct ErrorDestroy {
  static constexpr int kSlot = 0;
  Header header;
  Error* error;
};

struct ErrorMessage {
  static constexpr int kSlot = 1;
  Header header;
  const Error* error;
  const char* text;
  std::size_t text_size;
};

struct ErrorGetCode {
  static constexpr int kSlot = 2;
  Header header;
  const Error* error;
  int code;
};

struct PluginInitialize {
  static constexpr int kSlot = 3;
  Header header;
};

struct EventDestroy {
  static constexpr int kSlot = 5;
  Header header;
  Event* event;
};

using EventCallback = void (*)(Error* error, void* context);

struct EventOnReady {
  static constexpr int kSlot = 9;
  Header header;
  Event* event;
  EventCallback callback;
  void* context;
};

struct ClientCreate {
  static constexpr int kSlot = 10;
  Header header;
  const NamedValue* options;
  std::size_t option_count;
  void* store_get;
  void* store_get_context;
  void* store_put;
  void* store_put_context;
  Client* client;
};

struct ClientPlatformName {
  static constexpr int kSlot = 12;
  Header header;
  Client* client;
  const char* text;
  std::size_t text_size;
};

struct ClientAddressableDevices {
  static constexpr int kSlot = 16;
  Header header;
  Client* client;
  Device* const* devices;
  std::size_t device_count;
};

struct ClientCompile {
  static constexpr int kSlot = 20;
  Header header;
  Client* client;
  const Program* program;
  const char* options;
  std::size_t options_size;
  LoadedExecutable* executable;
};

/// With no strides the elements are row-major, and with semantics 0 they are read during the call.
struct ClientBufferFromHostBuffer {
  static constexpr int kSlot = 22;
  Header header;
  Client* client;
  const void* elements;
  BufferType type;
  const std::int64_t* dims;
  std::size_t rank;
  const std::int64_t* strides;
  std::size_t stride_count;
  int semantics;
  Device* device;
  void* memory;
  BufferMemoryLayout* device_layout;
  Event* done;
  Buffer* buffer;
};

struct DeviceDescriptionId {
  static constexpr int kSlot = 23;
  Header header;
  Description* description;
  int id;
};

struct DeviceDescriptionKind {
  static constexpr int kSlot = 26;
  Header header;
  Description* description;
  const char* text;
  std::size_t text_size;
};

struct DeviceGetDescription {
  static constexpr int kSlot = 29;
  Header header;
  Device* device;
  Description* description;
};

struct DeviceMemoryStats {
  static constexpr int kSlot = 34;
  Header header;
  Device* device;
  std::int64_t used;
  std::int64_t peak;
  bool has_peak;
  std::int64_t allocations;
  bool has_allocations;
  std::int64_t largest;
  bool has_largest;
  std::int64_t limit;
  bool has_limit;
};

struct LoadedExecutableDestroy {
  static constexpr int kSlot = 50;
  Header header;
  LoadedExecutable* executable;
};

struct LoadedExecutableExecute {
  static constexpr int kSlot = 55;
  Header header;
  LoadedExecutable* executable;
  ExecuteOptions* options;
  Buffer* const* const* arguments;
  std::size_t device_count;
  std::size_t argument_count;
  Buffer** const* results;
  Event** done;
};

struct BufferDestroy {
  static constexpr int kSlot = 58;
  Header header;
  Buffer* buffer;
};

struct BufferCopyToDevice {
  static constexpr int kSlot = 69;
  Header header;
  Buffer* buffer;
  Device* device;
  Buffer* copy;
};

struct BufferToHostBuffer {
  static constexpr int kSlot = 70;
  Header header;
  Buffer* buffer;
  BufferMemoryLayout* host_layout;
  void* elements;
  std::size_t bytes;
  Event* done;
};

}  // namespace shardloop::pjrt::abi
