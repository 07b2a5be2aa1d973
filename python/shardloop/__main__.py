from shardloop.cli import main

main()
