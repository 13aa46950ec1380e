// Box selection in two launches: suppress() gives each class's kept boxes, best first, and merge() ranks them all.
#include "selection.cuh"

// A block for each class of each image. Each candidate's largest overlap with the kept boxes is kept up to date,
// so the next box to keep is the first later one whose overlap is within the threshold as it then stands.
DEVICE void suppress(const Selection& work) {
    pad_output(work, max(work.classes, 1));
    if (work.classes == 0) return;

    const int64 start = (int64)blockIdx.x * work.priors;
    const int first_index = blockIdx.x % work.classes * work.priors;
    uint64* keys = work.keys + start;
    float* overlaps = work.overlaps + start;
    const float* boxes = boxes_of(work, blockIdx.x);

    const int found = gather_candidates(work, work.scores + start, work.priors, first_index, keys);
    sort(keys, found);
    const int candidates = min(found, work.most_candidates);

    float threshold = work.iou_threshold;
    int kept = 0;
    for (int pick = 0; pick < candidates && kept < work.most_kept; ++kept) {
        const uint64 key = keys[pick];
        const Box box = box_at(boxes, index_of(key) - first_index);
        // Kept keys move to the front, over candidates that are done with.
        if (threadIdx.x == 0 && kept != pick) keys[kept] = key;
        threshold = next_threshold(work, threshold);

        int next = candidates;
        for (int later = pick + 1 + threadIdx.x; later < candidates; later += blockDim.x) {
            float largest = kept ? overlaps[later] : 0.0f;
            // The threshold never rises, so a suppressed box stays so. NaN counts as suppressed.
            if (kept && !(largest <= threshold)) continue;
            const float iou = overlap(box_at(boxes, index_of(keys[later]) - first_index), box, work.pixel_offset);
            if (!kept || !(iou <= largest)) overlaps[later] = largest = iou;
            if (largest <= threshold) next = min(next, later);
        }
        pick = least_in_block(next);
    }
    if (threadIdx.x == 0) work.counts[blockIdx.x] = kept;
}

// A thread for each kept box. Its place in the output is the number of better boxes in all classes.
DEVICE void merge(const Selection& work) {
    const int64 thread = (int64)blockIdx.x * blockDim.x + threadIdx.x;
    const int64 list = thread / work.most_kept, image = list / work.classes;
    const int position = thread - list * work.most_kept;
    if (image >= work.images || position >= work.counts[list]) return;
    const uint64 key = work.keys[list * work.priors + position];
    int rank = 0;
    for (int64 other = image * work.classes; other < (image + 1) * work.classes && rank < work.slots; ++other)
        rank += count_below(work.keys + other * work.priors, work.counts[other], key);
    if (rank < work.slots) work.out[image * work.slots + rank] = index_of(key);
}
