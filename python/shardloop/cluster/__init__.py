"""`shardloop launch`: starts the processes of a job, and looks after them."""
