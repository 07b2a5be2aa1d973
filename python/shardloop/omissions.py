"""The names that are left out on purpose, and why. Errors and docs/compatibility.md show these."""

# Paths below `tensorflow`, with spaces between them. A package stands for all that it holds.
OMISSIONS = {
    "lite contrib.lite": (
        "Converting for phones is a compiler of its own. Export a SavedModel, and give that to "
        "TensorFlow's converter"
    ),
    "contrib.cloud contrib.bigtable": (
        "Shardloop opens no connection to a cloud service. Copy the data to files, and let "
        "--mount stand for a bucket"
    ),
    "load_op_library load_library load_file_system_library sysconfig": (
        "A compiled op is linked against TensorFlow's own runtime. Use tf.py_func"
    ),
    "train.SyncReplicasOptimizer": (
        "Parameter servers apply each worker's update by itself. For synchronous steps, use "
        "replicas and `shardloop launch --hosts`"
    ),
    "image.decode_gif image.decode_bmp io.decode_gif io.decode_bmp": (
        "Only JPEG and PNG are read. Convert the files, or decode them through tf.py_func"
    ),
    "nn.conv3d nn.conv3d_transpose nn.max_pool3d nn.avg_pool3d layers.conv3d layers.Conv3D "
    "layers.conv3d_transpose layers.max_pooling3d layers.average_pooling3d keras.layers.Conv3D "
    "keras.layers.Conv3DTranspose keras.layers.MaxPooling3D keras.layers.AveragePooling3D": (
        "The kernels slide windows over one or two spatial axes, but not over three"
    ),
    "ragged RaggedTensor RaggedTensorSpec": (
        "A tensor is dense or sparse. Pad the rows and use tf.sequence_mask, or use a SparseTensor"
    ),
    "complex dtypes.complex signal spectral fft fft2d fft3d ifft ifft2d ifft3d": (
        "Complex numbers are stored and cast, but never computed with. Call numpy.fft through "
        "tf.py_func"
    ),
    "svd qr self_adjoint_eig self_adjoint_eigvals linalg.svd linalg.qr linalg.eig linalg.eigh "
    "linalg.eigvals linalg.eigvalsh linalg.pinv linalg.lstsq matrix_solve_ls": (
        "These need LAPACK, which Shardloop does not link. Call numpy.linalg through tf.py_func"
    ),
    "profiler train.ProfilerHook estimator.ProfilerHook python.client.timeline": (
        "It reads traces of TensorFlow's executor. Use `shardloop run --profile`"
    ),
    "quantization quantize quantize_v2 dequantize contrib.quantize": (
        "Quantised types are stored and cast, but never computed with. Export a SavedModel, and "
        "quantise that"
    ),
    "contrib.boosted_trees contrib.tensor_forest contrib.factorization": (
        "Trees and clustering have ops of their own, and no use for this engine. Use scikit-learn "
        "or XGBoost"
    ),
}

# Programs that are older than TensorFlow 1.0 use these.
RENAMED = {
    "mul": "multiply",
    "sub": "subtract",
    "neg": "negative",
    "inv": "reciprocal",
    "pack": "stack",
    "unpack": "unstack",
    "select": "where",
    "concat_v2": "concat",
    "batch_matmul": "matmul",
    "scalar_summary": "summary.scalar",
    "histogram_summary": "summary.histogram",
    "image_summary": "summary.image",
    "merge_summary": "summary.merge",
    "merge_all_summaries": "summary.merge_all",
    "train.SummaryWriter": "summary.FileWriter",
}


def reason_for(name: str) -> str | None:
    for names, reason in OMISSIONS.items():
        if any(f"{name}.".startswith(f"{omitted}.") for omitted in names.split()):
            return reason
    return None
