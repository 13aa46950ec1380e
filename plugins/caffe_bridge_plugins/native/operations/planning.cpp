#include "planning.hpp"

#include <cstdarg>
#include <cstdio>
#include <limits>

namespace caffe_bridge {

void refuse(const char* format, ...) {
    char message[512];
    va_list values;
    va_start(values, format);
    std::vsnprintf(message, sizeof message, format, values);
    va_end(values);
    throw Error(message);
}

std::string show(const Shape& shape) {
    std::string text;
    for (const int64 size : shape) {
        if (!text.empty()) text += 'x';
        text += size < 0 ? "?" : std::to_string(size);
    }
    return text.empty() ? "scalar" : text;
}

const char* name_of(DataType type) {
    if (type == DataType::FLOAT32) return "float32";
    return type == DataType::FLOAT16 ? "float16" : "int32";
}

Kernel kernel_named(const char* format, ...) {
    Kernel kernel = {};
    va_list values;
    va_start(values, format);
    std::vsnprintf(kernel.name, sizeof kernel.name, format, values);
    va_end(values);
    return kernel;
}

int64 times(int64 first, int64 second) {
    int64 product;
    if (__builtin_mul_overflow(first, second, &product)) refuse("the tensors are too large: a size exceeds 2^63");
    return product;
}

int as_int(int64 number) {
    if (number > std::numeric_limits<int>::max())
        refuse("the tensors are too large: a count of %lld exceeds 2^31", number);
    return static_cast<int>(number);
}

int64 count_of(const Shape& shape, int start, int stop) {
    int64 count = 1;
    for (int axis = start; axis < stop; ++axis) count = times(count, shape[axis]);
    return count;
}

}  // namespace caffe_bridge
