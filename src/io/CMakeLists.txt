shardloop_room(io USES shardloop_core shardloop_proto ZLIB::ZLIB Snappy::snappy ${SHARDLOOP_ISAL}
               JPEG::JPEG PNG::PNG)
