// The BLAS-like steps of the per-sample loop that the benchmark compares with. Each works on one sample.
#include "common.cuh"

// Packed by loop.py.
struct Step {
    const float* a;
    const float* b;
    float* out;
    float* scalar;
    int64 count;
};

// scalar = a . b, by one block.
DEVICE void step_dot(const Step& step) {
    float sum = 0.0f;
    for (int64 i = threadIdx.x; i < step.count; i += blockDim.x) sum = fmaf(step.a[i], step.b[i], sum);
    for (int distance = WARP / 2; distance > 0; distance /= 2) sum += __shfl_xor_sync(ALL_LANES, sum, distance);
    float* warp_sums = shared_memory<float>();
    if (threadIdx.x % WARP == 0) warp_sums[threadIdx.x / WARP] = sum;
    __syncthreads();
    if (threadIdx.x > 0) return;
    for (unsigned warp = 1; warp < blockDim.x / WARP; ++warp) sum += warp_sums[warp];
    *step.scalar = sum;
}

enum Formula { TIMES_SCALAR, OVER_ROOT_OF_SCALAR, DIFFERENCE };

template <Formula FORMULA>
DEVICE void step_each(const Step& step) {
    const int64 i = (int64)blockIdx.x * blockDim.x + threadIdx.x;
    if (i >= step.count) return;
    if constexpr (FORMULA == TIMES_SCALAR) step.out[i] = step.a[i] * *step.scalar;
    if constexpr (FORMULA == OVER_ROOT_OF_SCALAR) step.out[i] = step.a[i] / sqrtf(*step.scalar);
    if constexpr (FORMULA == DIFFERENCE) step.out[i] = step.a[i] - step.b[i];
}
