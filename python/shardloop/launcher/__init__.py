"""`shardloop run`: reads a program, chooses its dialect and runs it as Python would."""
