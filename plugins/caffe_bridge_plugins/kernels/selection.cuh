// What both ways of selecting boxes share. A list is one class of one image.
#pragma once
#include "common.cuh"

// Rising keys are falling scores, with ties going to the lower index, so no two keys of an image are equal.
DEVICE uint64 key_of(float score, int index) {
    const unsigned bits = __float_as_uint(score == 0.0f ? 0.0f : score);
    return (uint64)(bits >> 31 ? bits : bits ^ 0x7fffffffu) << 32 | (unsigned)index;
}

DEVICE int index_of(uint64 key) { return (int)(key & 0xffffffffu); }

struct Box {
    float x1, y1, x2, y2;
};

DEVICE const float* boxes_of(const Selection& work, int64 list) {
    return work.boxes + (work.box_sets == 1 ? list / work.classes : list) * work.priors * 4;
}

DEVICE Box box_at(const float* boxes, int64 prior) {
    return {boxes[4 * prior], boxes[4 * prior + 1], boxes[4 * prior + 2], boxes[4 * prior + 3]};
}

DEVICE float overlap(const Box& a, const Box& b, float offset) {
    const float width = smaller(a.x2, b.x2) - larger(a.x1, b.x1) + offset;
    const float height = smaller(a.y2, b.y2) - larger(a.y1, b.y1) + offset;
    if (!(width > 0.0f && height > 0.0f)) return 0.0f;
    const float common = width * height;
    const float area_a = (a.x2 - a.x1 + offset) * (a.y2 - a.y1 + offset);
    const float area_b = (b.x2 - b.x1 + offset) * (b.y2 - b.y1 + offset);
    return common / (area_a + area_b - common);
}

// After each kept box, Caffe's adaptive threshold falls.
DEVICE float next_threshold(const Selection& work, float threshold) {
    return work.eta < 1.0f && threshold > 0.5f ? threshold * work.eta : threshold;
}

// The sum of `value` over the block's earlier threads; `total` gets the sum over all of them.
DEVICE int sum_before(int value, int& total) {
    int before = 0;
    for (int distance = 1; distance < WARP; distance *= 2) {
        const int other = __shfl_xor_sync(ALL_LANES, value, distance);
        if (threadIdx.x & distance) before += other;
        value += other;
    }
    int* warp_totals = shared_memory<int>();
    if (threadIdx.x % WARP == 0) warp_totals[threadIdx.x / WARP] = value;
    __syncthreads();
    total = 0;
    for (unsigned warp = 0; warp < blockDim.x / WARP; ++warp) {
        if (warp < threadIdx.x / WARP) before += warp_totals[warp];
        total += warp_totals[warp];
    }
    __syncthreads();
    return before;
}

DEVICE int least_in_block(int value) {
    for (int distance = 1; distance < WARP; distance *= 2)
        value = min(value, __shfl_xor_sync(ALL_LANES, value, distance));
    int* warp_least = shared_memory<int>();
    if (threadIdx.x % WARP == 0) warp_least[threadIdx.x / WARP] = value;
    __syncthreads();
    for (unsigned warp = 0; warp < blockDim.x / WARP; ++warp) value = min(value, warp_least[warp]);
    __syncthreads();
    return value;
}

// Writes the keys of the scores above the threshold, in no useful order, and returns how many there are.
DEVICE int gather_candidates(const Selection& work, const float* scores, int count, int first_index, uint64* keys) {
    int own = 0;
    for (int prior = threadIdx.x; prior < count; prior += blockDim.x) own += scores[prior] > work.score_threshold;
    int total;
    int at = sum_before(own, total);
    for (int prior = threadIdx.x; prior < count; prior += blockDim.x)
        if (scores[prior] > work.score_threshold) keys[at++] = key_of(scores[prior], first_index + prior);
    __syncthreads();
    return total;
}

// A bitonic sort in the form where every exchange puts the lower key first. Keys past the end, had they been there
// and infinite, would never move, so `count` need not be a power of two.
DEVICE void sort(uint64* keys, int count) {
    for (int half = 1; half < count; half *= 2)
        for (int distance = half; distance > 0; distance /= 2) {
            for (int pair = threadIdx.x;; pair += blockDim.x) {
                const int low = 2 * pair - (pair & (distance - 1));
                if (low >= count) break;
                const int high = low ^ (distance == half ? 2 * half - 1 : distance);
                if (high >= count) continue;
                const uint64 first = keys[low], second = keys[high];
                if (first < second) continue;
                keys[low] = second;
                keys[high] = first;
            }
            __syncthreads();
        }
}

// How many of these sorted keys are below the key.
DEVICE int count_below(const uint64* keys, int count, uint64 key) {
    int low = 0;
    for (int high = count; low < high;) {
        const int middle = (low + high) / 2;
        if (keys[middle] < key) low = middle + 1;
        else high = middle;
    }
    return low;
}

// The output starts as padding, written by all of an image's blocks.
DEVICE void pad_output(const Selection& work, int blocks_per_image) {
    int* out = work.out + (int64)(blockIdx.x / blocks_per_image) * work.slots;
    const int64 first = (int64)(blockIdx.x % blocks_per_image) * blockDim.x + threadIdx.x;
    for (int64 slot = first; slot < work.slots; slot += (int64)blocks_per_image * blockDim.x) out[slot] = -1;
}
