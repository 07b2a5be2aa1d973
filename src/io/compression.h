#pragma once

#include <memory>
#include <string_view>

#include "io/byte_stream.h"
#include "shardloop/file_system.h"
#include "shardloop/records.h"

namespace shardloop::io {

/// From TensorFlow's "", "ZLIB" or "GZIP". Throws InvalidArgumentError for any other name.
Compression compression_named(std::string_view name);

/// Whether data that begins with `start` has the header of gzip, or of zlib.
bool starts_with_gzip(std::string_view start);
bool starts_with_zlib(std::string_view start);

/// Decompresses one stream, or several in a row. Reading throws DataLossError for corrupt data, a
/// wrong checksum, or other bytes after the last stream, once all before the fault has been read.
std::unique_ptr<ByteStream> inflating(std::unique_ptr<ByteStream> compressed, Compression format);

/// Throws InvalidArgumentError for settings that zlib does not have.
void check_deflate_options(const DeflateOptions& options);

/// Compresses what is written into `file`. The stream is whole once it is closed or destroyed.
std::unique_ptr<WritableFile> deflating(std::unique_ptr<WritableFile> file, Compression format,
                                        const DeflateOptions& options = {});

}  // namespace shardloop::io
