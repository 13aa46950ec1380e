"""TensorRT plugins and CUDA kernels for the ops that caffe-bridge emits."""
