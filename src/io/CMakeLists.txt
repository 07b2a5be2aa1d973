shardloop_room(io
  SOURCES byte_stream.cpp idx.cpp input_file.cpp mnist.cpp
  USES shardloop_core ZLIB::ZLIB)
