"""Fields that forks put on a whole net or on any layer, and that cannot change what the net computes at test time."""

# NVCaffe's types to store and compute in. They change the rounding, and not the net's meaning.
_COMPUTE_TYPES = {"forward_type", "backward_type", "forward_math", "backward_math"}

# How Intel's and Texas Instruments' forks would run the net in integers. The stored weights are still the float ones.
_NET_QUANTIZATION = {"quantize", "net_quantization_param"}
LAYER_QUANTIZATION = "quantization_param"

NET_FIELDS = frozenset(
    {
        *(f"default_{name}" for name in _COMPUTE_TYPES),
        *_NET_QUANTIZATION,
        # Choices of library, of algorithm and of memory use.
        "default_conv_algos_override",
        "default_cudnn_math_override",
        "eltwise_mem_sharing",
        "mem_param",
        # Training and logging.
        "bn_stats_batch_size",
        "debug_info",
        "force_backward",
        "global_grad_scale",
        "global_grad_scale_adaptive",
        "multinode",
        "reduce_buckets",
    }
)

LAYER_FIELDS = frozenset(
    {
        *_COMPUTE_TYPES,
        LAYER_QUANTIZATION,
        "cudnn_math_override",
        "debug",
        # Training, on one machine or several.
        "blobs_lr",
        "loss_param",
        "mn_activation_param",
        "mn_grad_compress_param",
        "multinode",
        "weight_decay",
        # Only a data layer reads these, and its tops become the net's inputs.
        "annotated_data_param",
        "data_param",
        "dense_image_data_param",
        "detectnet_augmentation_param",
        "detectnet_groundtruth_param",
        "hdf5_data_param",
        "image_data_param",
        "image_label_data_param",
        "transform_param",
        "video_data_param",
        "window_data_param",
    }
)
