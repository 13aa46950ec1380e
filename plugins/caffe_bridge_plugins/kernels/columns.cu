// Sums across channels: [outer, width, inner] summed over width. Threads along x take neighbouring vectors of
// LENGTH columns, so loads are coalesced; the blockDim.y threads below each other share those columns' channels.
// A thread writes only elements that it has read itself, so the output may be one of the inputs.
#include "passes.cuh"

template <class Pass, class T, int LENGTH>
struct Columns {
    using V = Vector<T, LENGTH>;

    const Work& work;
    // Which of the blocks that share these columns' channels this is.
    int part;
    // Columns are numbered across all samples, so that no block is left part empty at a sample's end.
    int64 block_column;
    // Of this thread's first channel, and from each of its channels to the next. They count vectors and not elements,
    // so that the compiler sees the alignment and keeps each store whole.
    int64 start, step;
    // The channels that this thread has. Past the last column it has none, and still takes part in barriers.
    int64 count;
    Totals totals[LENGTH];

    // `parts` blocks share the channels, taking blockDim.y of them in turn.
    DEVICE Columns(const Work& work, int parts) : work(work), totals() {
        const unsigned blocks_across = gridDim.x / parts;
        part = parts == 1 ? 0 : blockIdx.x / blocks_across;
        block_column = (int64)(blockIdx.x - part * blocks_across) * blockDim.x * LENGTH;
        const int64 sample = column() / work.inner;
        const int channel = part * blockDim.y + threadIdx.y;
        const int channel_step = parts * blockDim.y;
        const int64 vectors_across = work.inner / LENGTH;
        start = column() / LENGTH + (sample * (work.width - 1) + channel) * vectors_across;
        step = channel_step * vectors_across;
        const int64 turns = (work.width - channel + channel_step - 1) >> (__ffs(blockDim.y) - 1);
        count = sample < work.outer ? turns / parts : 0;
    }

    // This thread's first.
    DEVICE int64 column() const { return block_column + threadIdx.x * LENGTH; }
    DEVICE int64 all_columns() const { return work.outer * work.inner; }
    DEVICE float& partial_sum(int of_part, int s, int64 column) const {
        return work.partial_sums[(of_part * Pass::SUMS + s) * all_columns() + column];
    }

    DEVICE void load(int64 k, V& x, V& dy) const {
        if (k >= count) return;
        x = load_vector<V>(static_cast<const V*>(work.x) + start + k * step);
        if constexpr (Pass::READS_DY) dy = load_vector<V>(static_cast<const V*>(work.dy) + start + k * step);
    }

    DEVICE void add(const V& x, const V& dy) {
#pragma unroll
        for (int i = 0; i < LENGTH; ++i) Pass::add(work, totals[i], x.get(i), dy.get(i));
    }

    // The threads below each other share the sums that a SUM_PARTS launch left.
    DEVICE void add_partial_sums() {
        if (column() >= all_columns()) return;
#pragma unroll 1
        for (int other = threadIdx.y; other < work.parts; other += blockDim.y)
#pragma unroll
            for (int s = 0; s < Pass::SUMS; ++s)
#pragma unroll
                for (int i = 0; i < LENGTH; ++i) totals[i].of[s] += partial_sum(other, s, column() + i);
    }

    // A table in shared memory has a line for each threadIdx.y, and in it a place for each of the block's columns.
    DEVICE float& cell(int s, int line, int place) const {
        return shared_memory<float>()[(s * blockDim.y + line) * blockDim.x * LENGTH + place];
    }

    // Calls use(place, sums) once for each of the block's columns, from one thread each.
    template <class Use>
    DEVICE void sum_lines(Use use) const {
#pragma unroll
        for (int s = 0; s < Pass::SUMS; ++s)
#pragma unroll
            for (int i = 0; i < LENGTH; ++i) cell(s, threadIdx.y, i * blockDim.x + threadIdx.x) = totals[i].of[s];
        __syncthreads();

        const int places = blockDim.x * LENGTH;
#pragma unroll 1
        for (int place = threadIdx.y * blockDim.x + threadIdx.x; place < places; place += blockDim.x * blockDim.y) {
            Totals sums = {};
#pragma unroll 4
            for (unsigned line = 0; line < blockDim.y; ++line)
#pragma unroll
                for (int s = 0; s < Pass::SUMS; ++s) sums.of[s] += cell(s, line, place);
            use(place, sums);
        }
    }

    DEVICE void leave_partial_sums() const {
        sum_lines([&](int place, const Totals& sums) {
            const int64 column = block_column + place % blockDim.x * LENGTH + place / blockDim.x;
            if (column >= all_columns()) return;
#pragma unroll
            for (int s = 0; s < Pass::SUMS; ++s) partial_sum(part, s, column) = sums.of[s];
        });
    }

    // Turns each thread's sums into its columns' factors. A column's square root and divisions are done once.
    DEVICE void finish() {
        sum_lines([&](int place, const Totals& sums) {
            const Totals factors = Pass::template finish<T>(work, sums, 0);
#pragma unroll
            for (int s = 0; s < Pass::SUMS; ++s) cell(s, 0, place) = factors.of[s];
        });
        __syncthreads();

#pragma unroll
        for (int s = 0; s < Pass::SUMS; ++s)
#pragma unroll
            for (int i = 0; i < LENGTH; ++i) totals[i].of[s] = cell(s, 0, i * blockDim.x + threadIdx.x);
    }

    DEVICE void store(int64 k, const V& x, const V& dy) const {
        if (k >= count) return;
        V result = {};
#pragma unroll
        for (int i = 0; i < LENGTH; ++i) result.set(i, Pass::apply(work, totals[i], x.get(i), dy.get(i)));
        store_vector(static_cast<V*>(work.out) + start + k * step, result);
    }
};

// The channels fit in registers, HELD to a thread, so each input is read once.
template <class Pass, class T, int LENGTH, int HELD>
DEVICE void held_columns(const Work& work) {
    Columns<Pass, T, LENGTH> columns(work, 1);
    Vector<T, LENGTH> x[HELD] = {}, dy[HELD] = {};
#pragma unroll
    for (int k = 0; k < HELD; ++k) columns.load(k, x[k], dy[k]);
#pragma unroll
    for (int k = 0; k < HELD; ++k) columns.add(x[k], dy[k]);
    columns.finish();
#pragma unroll
    for (int k = 0; k < HELD; ++k) columns.store(k, x[k].kept(), dy[k].kept());
}

// Any number of channels, read twice, a tile at a time. Where `parts` blocks share them, a SUM_PARTS launch leaves
// each block's sums in the workspace, and every block of the FINISH_PARTS launch adds them up in the same order.
template <class Pass, class T, int LENGTH>
DEVICE void streamed_columns(const Work& work) {
    Columns<Pass, T, LENGTH> columns(work, work.parts);
    if (work.phase == FINISH_PARTS) {
        columns.add_partial_sums();
    } else {
#pragma unroll 1
        for (int64 first = 0; first < columns.count; first += TILE) {
            Vector<T, LENGTH> x[TILE] = {}, dy[TILE] = {};
#pragma unroll
            for (int k = 0; k < TILE; ++k) columns.load(first + k, x[k], dy[k]);
#pragma unroll
            for (int k = 0; k < TILE; ++k) columns.add(x[k], dy[k]);
        }
    }
    if (work.phase == SUM_PARTS) return columns.leave_partial_sums();

    columns.finish();
#pragma unroll 1
    for (int64 first = 0; first < columns.count; first += TILE) {
        Vector<T, LENGTH> x[TILE] = {}, dy[TILE] = {};
#pragma unroll
        for (int k = 0; k < TILE; ++k) columns.load(first + k, x[k], dy[k]);
#pragma unroll
        for (int k = 0; k < TILE; ++k) columns.store(first + k, x[k], dy[k]);
    }
}
