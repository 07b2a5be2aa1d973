"""Files by path: `gfile`, record files, and the ops that read and write."""
