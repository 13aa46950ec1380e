// Sums along contiguous rows. blockDim.x lanes, a power of two, share a row, and a block has blockDim.y rows.
// A thread writes only elements that it has read itself, so the output may be one of the inputs.
#include "passes.cuh"

// A row seen as 16-byte vectors. If it is not ALIGNED, vector 0 starts `lead` elements before it, at x's previous
// 16-byte boundary, so that only its head and tail go element by element. Whatever is outside the row reads as zero.
template <class T, bool ALIGNED, class Index>
struct Row {
    static constexpr int LENGTH = 16 / sizeof(T);
    using V = Vector<T, LENGTH>;

    int64 start;
    Index width;
    int lead;

    // A row past the last is empty: its threads still take part in shuffles and barriers.
    DEVICE Row(const Work& work, int64 row) : start(row * work.width), width(row < work.outer ? work.width : 0) {
        lead = ALIGNED ? 0 : (reinterpret_cast<uint64>(work.x) / sizeof(T) + start) % LENGTH;
    }

    DEVICE bool has(Index vector) const { return vector * LENGTH - lead < width; }

    DEVICE bool is_whole(const T* address, Index first) const {
        return ALIGNED || (first >= 0 && first + LENGTH <= width && reinterpret_cast<uint64>(address) % 16 == 0);
    }

    DEVICE V load(const void* tensor, Index vector) const {
        const Index first = vector * LENGTH - lead;
        const T* address = static_cast<const T*>(tensor) + start + first;
        V values = {};
        if (!has(vector)) return values;
        if (is_whole(address, first)) return load_vector<V>(address);
#pragma unroll
        for (int i = 0; i < LENGTH; ++i)
            if (first + i >= 0 && first + i < width) values.put(i, address[i]);
        return values;
    }

    DEVICE void store(void* tensor, Index vector, const V& values) const {
        const Index first = vector * LENGTH - lead;
        T* address = static_cast<T*>(tensor) + start + first;
        if (is_whole(address, first)) return store_vector(address, values);
#pragma unroll
        for (int i = 0; i < LENGTH; ++i)
            if (first + i >= 0 && first + i < width) address[i] = values.at(i);
    }
};

template <class Pass, class T, int LENGTH>
DEVICE void add_vector(const Work& work, Totals& sums, const Vector<T, LENGTH>& x, const Vector<T, LENGTH>& dy) {
#pragma unroll
    for (int i = 0; i < LENGTH; ++i) Pass::add(work, sums, x.get(i), dy.get(i));
}

template <class Pass, class T, int LENGTH>
DEVICE Vector<T, LENGTH> apply_vector(const Work& work, const Totals& factors, const Vector<T, LENGTH>& x,
                                      const Vector<T, LENGTH>& dy) {
    Vector<T, LENGTH> result = {};
#pragma unroll
    for (int i = 0; i < LENGTH; ++i) result.set(i, Pass::apply(work, factors, x.get(i), dy.get(i)));
    return result;
}

// A butterfly: every one of `lanes` neighbours ends with the same bits.
template <int SUMS>
DEVICE void sum_neighbours(Totals& sums, int lanes) {
#pragma unroll
    for (int distance = WARP / 2; distance > 0; distance /= 2)
        if (distance < lanes)
#pragma unroll
            for (int s = 0; s < SUMS; ++s) sums.of[s] += __shfl_xor_sync(ALL_LANES, sums.of[s], distance);
}

// Gives each lane its row's sums. A kernel may call it once, as nothing guards the shared memory afterwards.
template <int SUMS>
DEVICE void sum_lanes(Totals& sums) {
    sum_neighbours<SUMS>(sums, blockDim.x);
    if (blockDim.x <= WARP) return;
    const int warps = blockDim.x / WARP;
    float* warp_sums = shared_memory<float>() + threadIdx.y * warps;
    if (threadIdx.x % WARP == 0)
#pragma unroll
        for (int s = 0; s < SUMS; ++s) warp_sums[s * WARP + threadIdx.x / WARP] = sums.of[s];
    __syncthreads();
#pragma unroll
    for (int s = 0; s < SUMS; ++s) sums.of[s] = warp_sums[s * WARP + (threadIdx.x & (warps - 1))];
    sum_neighbours<SUMS>(sums, warps);
}

// Copies a row to shared memory. Each lane later reads back only its own vectors, so no barrier follows.
template <class R>
DEVICE void stage_row(const R& row, const void* tensor, typename R::V* stage) {
#pragma unroll 1
    for (int first = threadIdx.x; row.has(first); first += TILE * blockDim.x) {
        typename R::V tile[TILE];
#pragma unroll
        for (int k = 0; k < TILE; ++k) tile[k] = row.load(tensor, first + k * blockDim.x);
#pragma unroll
        for (int k = 0; k < TILE; ++k)
            if (row.has(first + k * blockDim.x)) store_vector(stage + first + k * blockDim.x, tile[k]);
    }
}

// The row fits on chip, so each input is read once: a lane keeps HELD vectors of it in registers.
// If STAGED, dy waits in shared memory instead, and the block has one row.
template <class Pass, class T, int HELD, bool ALIGNED, bool STAGED>
DEVICE void held_rows(const Work& work) {
    using R = Row<T, ALIGNED, int>;
    using V = typename R::V;
    const int64 index = (int64)blockIdx.x * blockDim.y + threadIdx.y;
    const R row(work, index);
    V* stage = shared_memory<V>(WARP_SUMS_BYTES);

    // With x's loads already under way more bytes are in flight, but only the aligned path has the registers for it.
    if constexpr (STAGED && !ALIGNED) stage_row(row, work.dy, stage);
    V x[HELD], dy[HELD] = {};
#pragma unroll
    for (int k = 0; k < HELD; ++k) {
        x[k] = row.load(work.x, k * blockDim.x + threadIdx.x);
        if constexpr (Pass::READS_DY && !STAGED) dy[k] = row.load(work.dy, k * blockDim.x + threadIdx.x);
    }
    if constexpr (STAGED && ALIGNED) stage_row(row, work.dy, stage);

    Totals sums = {};
    int vector = afresh(threadIdx.x);
#pragma unroll
    for (int k = 0; k < HELD; ++k, vector += blockDim.x)
        if (row.has(vector)) add_vector<Pass>(work, sums, x[k], STAGED ? load_vector<V>(stage + vector) : dy[k]);
    sum_lanes<Pass::SUMS>(sums);
    const Totals factors = Pass::template finish<T>(work, sums, index);

    vector = afresh(threadIdx.x);
#pragma unroll
    for (int k = 0; k < HELD; ++k, vector += blockDim.x) {
        if (!row.has(vector)) break;
        const V gradient = STAGED ? load_vector<V>(stage + vector) : dy[k].kept();
        row.store(work.out, vector, apply_vector<Pass>(work, factors, x[k].kept(), gradient));
    }
}

template <class Pass, class R>
DEVICE void load_tile(const Work& work, const R& row, int64 first, typename R::V* x, typename R::V* dy) {
#pragma unroll
    for (int k = 0; k < TILE; ++k) {
        if (Pass::reads_x(work)) x[k] = row.load(work.x, first + k * blockDim.x);
        if constexpr (Pass::READS_DY) dy[k] = row.load(work.dy, first + k * blockDim.x);
    }
}

// A row of any width, a tile at a time. A WHOLE launch sums it and then, if the pass writes rows, reads it again.
// Where `parts` blocks share a row, they take its tiles in turn: a SUM_PARTS launch leaves each block's sums in
// the workspace, and every block of the FINISH_PARTS launch adds them up in the same order.
template <class Pass, class T, bool ALIGNED>
DEVICE void streamed_rows(const Work& work) {
    using R = Row<T, ALIGNED, int64>;
    using V = typename R::V;
    const int part = blockIdx.x % work.launched_parts;
    const int64 index = (int64)(blockIdx.x / work.launched_parts) * blockDim.y + threadIdx.y;
    const R row(work, index);
    const int first = part * TILE * blockDim.x + threadIdx.x, step = work.launched_parts * TILE * blockDim.x;

    Totals sums = {};
    if constexpr (Pass::SUMS > 0) {
        float* partial_sums = work.partial_sums + index * work.parts * Pass::SUMS;
        if (work.phase == FINISH_PARTS) {
            for (int other = threadIdx.x; other < work.parts; other += blockDim.x)
#pragma unroll
                for (int s = 0; s < Pass::SUMS; ++s) sums.of[s] += partial_sums[other * Pass::SUMS + s];
        } else {
#pragma unroll 1
            for (int64 vector = first; row.has(vector); vector += step) {
                V x[TILE] = {}, dy[TILE] = {};
                load_tile<Pass>(work, row, vector, x, dy);
                // A subtotal for each tile keeps the rounding error of a long row small.
                Totals tile = {};
#pragma unroll
                for (int k = 0; k < TILE; ++k) add_vector<Pass>(work, tile, x[k], dy[k]);
#pragma unroll
                for (int s = 0; s < Pass::SUMS; ++s) sums.of[s] += tile.of[s];
            }
        }
        sum_lanes<Pass::SUMS>(sums);
        if (work.phase == SUM_PARTS) {
            if (threadIdx.x == 0)
#pragma unroll
                for (int s = 0; s < Pass::SUMS; ++s) partial_sums[part * Pass::SUMS + s] = sums.of[s];
            return;
        }
    }
    const Totals factors = Pass::template finish<T>(work, sums, index);

    if constexpr (Pass::WRITES_ROWS) {
#pragma unroll 1
        for (int64 vector = first; row.has(vector); vector += step) {
            V x[TILE] = {}, dy[TILE] = {};
            load_tile<Pass>(work, row, vector, x, dy);
#pragma unroll
            for (int k = 0; k < TILE; ++k)
                if (row.has(vector + k * blockDim.x))
                    row.store(work.out, vector + k * blockDim.x, apply_vector<Pass>(work, factors, x[k], dy[k]));
        }
    } else if (threadIdx.x == 0 && index < work.outer) {
        narrow(factors.of[0], static_cast<T*>(work.out)[index]);
    }
}
