#include "geometry.hpp"

#include <algorithm>

namespace caffe_bridge {
namespace {
constexpr int64 BLOCK = 256, LARGEST_BLOCK = 512, SECTOR_BYTES = 32, LINE_BYTES = 128;

Geometry columns(DataType type, const Extent& extent, int alignment) {
    const int size = item_size(type);
    int vector_bytes = alignment_of({uint64(alignment), uint64(times(extent.inner, size))});
    if (vector_bytes < 8) vector_bytes = size;
    const int held = vector_bytes == VECTOR_BYTES ? 8 : 16;
    int64 down = power_of_two_above(ceil_div(extent.width, held));
    int64 across = std::min(std::max(BLOCK / down, LINE_BYTES / vector_bytes), LARGEST_BLOCK / down);
    Kernel kernel = kernel_named("l2norm_%s_columns_held%d_%dbytes", name_of(type), held, vector_bytes);
    if (across * vector_bytes < SECTOR_BYTES) {
        kernel = kernel_named("l2norm_%s_columns_streamed_%dbytes", name_of(type), vector_bytes);
        across = LINE_BYTES / vector_bytes;
        down = LARGEST_BLOCK / across;
    }
    const int length = vector_bytes / size;
    return {kernel, ceil_div(times(extent.outer, extent.inner) / length, across), {across, down}, across * down * length * 4, 1};
}
}  // namespace

Geometry choose(Pass pass, DataType type, const Extent& extent, int alignment, std::int32_t) {
    if (extent.inner > 1) return columns(type, extent, alignment);
    const int size = item_size(type);
    const int64 bytes = times(extent.width, size);
    const bool aligned = alignment_of({uint64(alignment), uint64(bytes)}) == VECTOR_BYTES;
    const char* suffix = aligned ? "aligned" : "unaligned";
    const int64 vectors = ceil_div(bytes + (aligned ? 0 : VECTOR_BYTES - size), VECTOR_BYTES);
    if (pass == Pass::L2NORM)
        for (const int held : {4, 8, 16}) {
            if (vectors > held * LARGEST_BLOCK) continue;
            const int64 lanes = power_of_two_above(ceil_div(vectors, held));
            const int64 rows = std::max(BLOCK / lanes, 1LL);
            const Kernel kernel = kernel_named("l2norm_%s_rows_held%d_%s", name_of(type), held, suffix);
            return {kernel, ceil_div(extent.outer, rows), {lanes, rows}, WARP_SUMS_BYTES, 1};
        }
    const int64 lanes = std::min(power_of_two_above(ceil_div(vectors, TILE)), BLOCK);
    const int64 rows = BLOCK / lanes;
    const int64 parts = std::max(std::min(vectors / (2 * BLOCK * TILE), MOST_PARTS / extent.outer), 1LL);
    const Kernel kernel = kernel_named("%s_%s_rows_streamed_%s", pass == Pass::L2NORM ? "l2norm" : "reduction", name_of(type), suffix);
    return {kernel, ceil_div(extent.outer, rows) * parts, {lanes, rows}, WARP_SUMS_BYTES, parts};
}

}  // namespace caffe_bridge
