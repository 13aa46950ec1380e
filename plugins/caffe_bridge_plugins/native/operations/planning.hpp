// What the operations share: refusals, arithmetic on shapes, and the making of a launch.
#pragma once
#include <string>
#include <type_traits>

#include "../../kernels/arguments.h"
#include "operation.hpp"

namespace caffe_bridge {

constexpr int VECTOR_BYTES = 16;

// Throws an Error whose message is made as printf() makes it.
[[noreturn]] void refuse(const char* format, ...) __attribute__((format(printf, 1, 2)));

// A shape as messages give it, such as 1x3x?x?.
std::string show(const Shape& shape);
const char* name_of(DataType type);
Kernel kernel_named(const char* format, ...) __attribute__((format(printf, 1, 2)));

// These refuse a result that does not fit its type.
int64 times(int64 first, int64 second);
int as_int(int64 number);

// The number of elements in axes `start` to `stop` - 1.
int64 count_of(const Shape& shape, int start, int stop);
inline int64 count_of(const Shape& shape) { return count_of(shape, 0, shape.size()); }

// Whether two sizes are equal, or one is not known yet.
inline bool may_equal(int64 first, int64 second) { return first == second || first < 0 || second < 0; }
inline int item_size(DataType type) { return type == DataType::FLOAT16 ? 2 : 4; }
inline int64 ceil_div(int64 dividend, int64 divisor) { return dividend / divisor + (dividend % divisor > 0); }

// The least power of two that is not below the number.
inline int64 power_of_two_above(int64 number) {
    int64 power = 1;
    while (power < number) power = times(power, 2);
    return power;
}

// The largest power of two, up to a vector's size, that divides all these addresses or sizes.
inline int alignment_of(std::initializer_list<uint64> numbers) {
    uint64 bits = VECTOR_BYTES;
    for (const uint64 number : numbers) bits |= number;
    return static_cast<int>(bits & -bits);
}

template <class T>
T* device_pointer(uint64 address) {
    static_assert(sizeof(T*) == sizeof address, "the kernels' arguments hold 64-bit addresses");
    return reinterpret_cast<T*>(address);
}

struct Threads {
    int64 x;
    int64 y = 1;
};

template <class Arguments>
Launch launch_of(const Kernel& kernel, int64 blocks, Threads threads, int64 shared_bytes, const Arguments& arguments) {
    static_assert(sizeof arguments <= MOST_ARGUMENT_BYTES && std::is_trivially_copyable_v<Arguments>);
    Launch launch = {};
    launch.kernel = kernel;
    launch.blocks = static_cast<std::uint32_t>(as_int(blocks));
    launch.threads[0] = static_cast<std::uint32_t>(threads.x);
    launch.threads[1] = static_cast<std::uint32_t>(threads.y);
    launch.shared_bytes = static_cast<std::uint32_t>(shared_bytes);
    launch.argument_bytes = sizeof arguments;
    std::memcpy(launch.arguments, &arguments, sizeof arguments);
    return launch;
}

}  // namespace caffe_bridge
