"""The accuracy of INT8 beside onnxruntime's quantiser, and what calibrating costs."""
