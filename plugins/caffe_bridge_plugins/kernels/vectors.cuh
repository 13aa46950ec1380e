// Neighbouring values that move to and from memory in one instruction.
// at() and put() take elements as they are stored; get() and set() take them as floats.
#pragma once
#include "common.cuh"

template <class T, int LENGTH>
struct Vector;

template <int LENGTH>
struct alignas(4 * LENGTH) Vector<float32, LENGTH> {
    float values[LENGTH];

    DEVICE float32 at(int i) const { return values[i]; }
    DEVICE void put(int i, float32 value) { values[i] = value; }
    DEVICE float get(int i) const { return values[i]; }
    DEVICE void set(int i, float value) { values[i] = value; }
    DEVICE Vector kept() const { return *this; }
};

// Halves are kept in pairs, since a lone one would take up a whole register.
template <int LENGTH>
struct alignas(2 * LENGTH) Vector<float16, LENGTH> {
    unsigned pairs[LENGTH / 2];

    DEVICE float16 at(int i) const { return {(unsigned short)(pairs[i / 2] >> i % 2 * 16)}; }
    DEVICE void put(int i, float16 value) {
        pairs[i / 2] = (pairs[i / 2] & ~(0xffffu << i % 2 * 16)) | (unsigned)value.bits << i % 2 * 16;
    }
    DEVICE float get(int i) const { return widen(at(i)); }
    DEVICE void set(int i, float value) {
        float16 half;
        narrow(value, half);
        put(i, half);
    }

    // For a second use. The compiler would otherwise keep the floats of the first, in twice the registers.
    DEVICE Vector kept() const {
        Vector copy;
#pragma unroll
        for (int i = 0; i < LENGTH / 2; ++i) copy.pairs[i] = afresh(pairs[i]);
        return copy;
    }
};

template <>
struct Vector<float16, 1> {
    float16 half;

    DEVICE float get(int) const { return widen(half); }
    DEVICE void set(int, float value) { narrow(value, half); }
    DEVICE Vector kept() const { return *this; }
};

// The built-in type of each size. The compiler splits a copy of a struct, but not of these.
template <int BYTES> struct Bits;
template <> struct Bits<2> { using Type = unsigned short; };
template <> struct Bits<4> { using Type = unsigned; };
template <> struct Bits<8> { using Type = uint2; };
template <> struct Bits<16> { using Type = uint4; };

template <class V>
DEVICE V load_vector(const void* address) {
    using Raw = typename Bits<sizeof(V)>::Type;
    V vector;
    *reinterpret_cast<Raw*>(&vector) = *static_cast<const Raw*>(address);
    return vector;
}

template <class V>
DEVICE void store_vector(void* address, const V& vector) {
    using Raw = typename Bits<sizeof(V)>::Type;
    *static_cast<Raw*>(address) = *reinterpret_cast<const Raw*>(&vector);
}
