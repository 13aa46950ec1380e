// Suppression with many blocks for each class, for few classes that have very many candidates. It makes the very
// choices of suppress() in selection.cu, in the same workspace, and leaves them for merge() in the same form.
//
//   sort_run()   sorts each run of RUN priors on its own.
//   rank_key()   merges the runs: a key's place is the number of better keys in all of them.
//
// The candidates, now best first, are cut into batches, and each batch takes a round of two launches:
//
//   screen()     finds each candidate's largest overlap with the boxes that earlier batches kept. This is nearly all
//                of the arithmetic, and is shared among many blocks. The first batch needs none.
//   resolve()    goes through the batch in order, with one block, and keeps or drops each candidate.
#include "selection.cuh"

// Above every real key.
constexpr uint64 NO_KEY = ~0ull;

// What one round leaves for the next.
struct Progress {
    int candidates, kept;
    float threshold;
};

// The class of an image that this block works on.
struct List {
    int index;
    // This block's place among the list's blocks.
    int block;
    // That of the class's first prior, among all the image's scores.
    int first_index;
    const float* scores;
    const float* boxes;
    uint64* keys;
    // The candidates' priors, best first. Those that are kept move to the front, over those that are done with.
    int* order;

    DEVICE List(const Selection& work)
        : index(blockIdx.x / work.blocks_per_list), block(blockIdx.x % work.blocks_per_list),
          first_index(index % work.classes * work.priors) {
        const int64 start = (int64)index * work.priors;
        scores = work.scores + start;
        boxes = boxes_of(work, index);
        keys = work.keys + start;
        order = work.order + start;
    }

    // From the ranking until the last round the keys are not needed, so their room holds what screen() finds.
    // The progress lies where the first batch's overlaps would.
    DEVICE float* overlaps() const { return reinterpret_cast<float*>(keys); }
    DEVICE Progress* progress() const { return reinterpret_cast<Progress*>(keys); }

    // A candidate's largest overlap with kept boxes `first`, `first + step` and so on. Once it is beyond the
    // threshold, which never rises, the rest cannot matter.
    DEVICE float largest_overlap(const Selection& work, const Progress& now, const Box& box, float largest, int first,
                                 int step) const {
        for (int kept = first; kept < now.kept && largest <= now.threshold; kept += step)
            largest = larger(largest, overlap(box, box_at(boxes, order[kept]), work.pixel_offset));
        return largest;
    }
};

// The candidates of this round. Its size follows how many there really are, which only the GPU knows.
struct Batch {
    int begin, end;

    DEVICE Batch(const Selection& work, const Progress& now) {
        const int size = max((now.candidates + work.rounds - 1) / work.rounds, LEAST_BATCH);
        begin = work.round * size;
        end = now.kept < work.most_kept ? min(begin + size, now.candidates) : begin;
    }
};

DEVICE float no_overlap() { return __uint_as_float(0xff800000u); }

// A block for each run. Scores that are not candidates leave NO_KEY at the run's end.
DEVICE void sort_run(const Selection& work) {
    pad_output(work, work.classes * work.blocks_per_list);
    const List list(work);
    const int start = list.block * RUN;
    const int length = min(work.priors - start, RUN);
    uint64* keys = shared_memory<uint64>(WARP_INTS_BYTES);
    const int found = gather_candidates(work, list.scores + start, length, list.first_index + start, keys);
    sort(keys, found);
    for (int at = threadIdx.x; at < length; at += blockDim.x) list.keys[start + at] = at < found ? keys[at] : NO_KEY;
}

// A thread for each key, and one more that counts the candidates by ranking NO_KEY.
DEVICE void rank_key(const Selection& work) {
    const List list(work);
    const int at = list.block * blockDim.x + threadIdx.x;
    const bool is_counter = at == work.priors;
    const uint64 key = at < work.priors ? list.keys[at] : NO_KEY;
    if (key == NO_KEY && !is_counter) return;
    int rank = 0;
    for (int start = 0; start < work.priors && rank < work.most_candidates; start += RUN)
        rank += count_below(list.keys + start, min(work.priors - start, RUN), key);
    if (is_counter) work.counts[list.index] = min(rank, work.most_candidates);
    else if (rank < work.most_candidates) list.order[rank] = index_of(key) - list.first_index;
}

// A warp for each candidate of the batch. Its lanes share the kept boxes.
DEVICE void screen(const Selection& work) {
    const List list(work);
    const Progress now = *list.progress();
    const Batch batch(work, now);
    const int candidate = batch.begin + list.block * blockDim.y + threadIdx.y;
    if (candidate >= batch.end) return;
    const Box box = box_at(list.boxes, list.order[candidate]);
    float largest = list.largest_overlap(work, now, box, no_overlap(), threadIdx.x, WARP);
    for (int distance = WARP / 2; distance > 0; distance /= 2)
        largest = larger(largest, __shfl_xor_sync(ALL_LANES, largest, distance));
    if (threadIdx.x == 0) list.overlaps()[candidate] = largest;
}

// A thread for each candidate from `first` up to `end`. `screened` is how many kept boxes screen() has seen.
DEVICE void resolve_tile(const Selection& work, const List& list, int first, int end, int screened, Progress& now) {
    const int thread = threadIdx.x;
    const int nobody = blockDim.x;
    const int candidate = first + thread;
    bool is_waiting = candidate < end;
    const int prior = is_waiting ? list.order[candidate] : 0;
    const Box box = box_at(list.boxes, prior);
    Box* tile = shared_memory<Box>(WARP_INTS_BYTES);
    tile[thread] = box;

    float largest = is_waiting && work.round > 0 ? list.overlaps()[candidate] : no_overlap();
    if (is_waiting) largest = list.largest_overlap(work, now, box, largest, screened, 1);
    while (now.kept < work.most_kept) {
        is_waiting = is_waiting && largest <= now.threshold;
        const int pick = least_in_block(is_waiting ? thread : nobody);
        if (pick == nobody) break;
        if (thread == pick) {
            list.order[now.kept] = prior;
            is_waiting = false;
        }
        ++now.kept;
        now.threshold = next_threshold(work, now.threshold);
        if (is_waiting) largest = larger(largest, overlap(box, tile[pick], work.pixel_offset));
    }
}

// A block for each list.
DEVICE void resolve(const Selection& work) {
    const List list(work);
    Progress now = work.round > 0 ? *list.progress() : Progress{work.counts[list.index], 0, work.iou_threshold};
    const Batch batch(work, now);
    const int screened = now.kept;
    for (int first = batch.begin; first < batch.end && now.kept < work.most_kept; first += blockDim.x)
        resolve_tile(work, list, first, batch.end, screened, now);
    __syncthreads();

    if (work.round < work.rounds - 1) {
        if (threadIdx.x == 0) *list.progress() = now;
        return;
    }
    for (int kept = threadIdx.x; kept < now.kept; kept += blockDim.x)
        list.keys[kept] = key_of(list.scores[list.order[kept]], list.first_index + list.order[kept]);
    if (threadIdx.x == 0) work.counts[list.index] = now.kept;
}
