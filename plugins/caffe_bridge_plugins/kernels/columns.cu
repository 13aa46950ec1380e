// Sums across channels: [outer, width, inner] summed over width. Threads along x take neighbouring vectors of
// LENGTH columns, so loads are coalesced; the blockDim.y threads below each other share those columns' channels.
// A thread writes only elements that it has read itself, so the output may be one of the inputs.
#include "passes.cuh"

template <class Pass, class T, int LENGTH>
struct Columns {
    using V = Vector<T, LENGTH>;

    const Work& work;
    // Of this thread's first channel, and from each of its channels to the next.
    int64 start, step;
    // The channels that this thread has. Past the last column it has none, and still takes part in barriers.
    int64 count;
    Totals totals[LENGTH];

    DEVICE Columns(const Work& work) : work(work), totals() {
        // Columns are numbered across all samples, so that no block is left part empty at a sample's end.
        const int64 column = ((int64)blockIdx.x * blockDim.x + threadIdx.x) * LENGTH;
        const int64 sample = column / work.inner;
        start = column + (sample * (work.width - 1) + threadIdx.y) * work.inner;
        step = blockDim.y * work.inner;
        count = sample < work.outer ? (work.width - threadIdx.y + blockDim.y - 1) >> (__ffs(blockDim.y) - 1) : 0;
    }

    DEVICE void load(int64 k, V& x, V& dy) const {
        if (k >= count) return;
        x = load_vector<V>(static_cast<const T*>(work.x) + start + k * step);
        if constexpr (Pass::READS_DY) dy = load_vector<V>(static_cast<const T*>(work.dy) + start + k * step);
    }

    DEVICE void add(const V& x, const V& dy) {
#pragma unroll
        for (int i = 0; i < LENGTH; ++i) Pass::add(work, totals[i], x.get(i), dy.get(i));
    }

    // Turns each thread's sums into its columns' factors. One thread finishes each column, so that its square root
    // and divisions are done once.
    DEVICE void finish() {
        const int columns = blockDim.x * LENGTH, plane = columns * blockDim.y;
        float* table = shared_memory<float>();
#pragma unroll
        for (int s = 0; s < Pass::SUMS; ++s)
#pragma unroll
            for (int i = 0; i < LENGTH; ++i)
                table[s * plane + threadIdx.y * columns + i * blockDim.x + threadIdx.x] = totals[i].of[s];
        __syncthreads();

#pragma unroll 1
        for (int column = threadIdx.y * blockDim.x + threadIdx.x; column < columns; column += blockDim.x * blockDim.y) {
            Totals sums = {};
#pragma unroll 4
            for (int at = column; at < plane; at += columns)
#pragma unroll
                for (int s = 0; s < Pass::SUMS; ++s) sums.of[s] += table[s * plane + at];
            const Totals factors = Pass::template finish<T>(work, sums, 0);
#pragma unroll
            for (int s = 0; s < Pass::SUMS; ++s) table[s * plane + column] = factors.of[s];
        }
        __syncthreads();

#pragma unroll
        for (int s = 0; s < Pass::SUMS; ++s)
#pragma unroll
            for (int i = 0; i < LENGTH; ++i) totals[i].of[s] = table[s * plane + i * blockDim.x + threadIdx.x];
    }

    DEVICE void store(int64 k, const V& x, const V& dy) const {
        if (k >= count) return;
        V result = {};
#pragma unroll
        for (int i = 0; i < LENGTH; ++i) result.set(i, Pass::apply(work, totals[i], x.get(i), dy.get(i)));
        store_vector(static_cast<T*>(work.out) + start + k * step, result);
    }
};

// The channels fit in registers, HELD to a thread, so each input is read once.
template <class Pass, class T, int LENGTH, int HELD>
DEVICE void held_columns(const Work& work) {
    Columns<Pass, T, LENGTH> columns(work);
    Vector<T, LENGTH> x[HELD] = {}, dy[HELD] = {};
#pragma unroll
    for (int k = 0; k < HELD; ++k) columns.load(k, x[k], dy[k]);
#pragma unroll
    for (int k = 0; k < HELD; ++k) columns.add(x[k], dy[k]);
    columns.finish();
#pragma unroll
    for (int k = 0; k < HELD; ++k) columns.store(k, x[k].kept(), dy[k].kept());
}

// Any number of channels, read twice, a few at a time.
template <class Pass, class T, int LENGTH>
DEVICE void streamed_columns(const Work& work) {
    constexpr int AT_ONCE = 4;
    Columns<Pass, T, LENGTH> columns(work);
#pragma unroll 1
    for (int64 first = 0; first < columns.count; first += AT_ONCE) {
        Vector<T, LENGTH> x[AT_ONCE] = {}, dy[AT_ONCE] = {};
#pragma unroll
        for (int k = 0; k < AT_ONCE; ++k) columns.load(first + k, x[k], dy[k]);
#pragma unroll
        for (int k = 0; k < AT_ONCE; ++k) columns.add(x[k], dy[k]);
    }
    columns.finish();
#pragma unroll 1
    for (int64 first = 0; first < columns.count; first += AT_ONCE) {
        Vector<T, LENGTH> x[AT_ONCE] = {}, dy[AT_ONCE] = {};
#pragma unroll
        for (int k = 0; k < AT_ONCE; ++k) columns.load(first + k, x[k], dy[k]);
#pragma unroll
        for (int k = 0; k < AT_ONCE; ++k) columns.store(first + k, x[k], dy[k]);
    }
}
