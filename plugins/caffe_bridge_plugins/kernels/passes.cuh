// The arithmetic of L2Norm and Reduction. rows.cu and columns.cu move the data for any of these passes:
//   add()     folds an element into its row's sums, and a zero must change nothing;
//   finish()  turns the row's complete sums into its factors;
//   apply()   makes an output element from the factors.
#pragma once
#include "vectors.cuh"

// A row's sums, and later its factors. A pass uses the first SUMS of them, or for factors at least one.
struct Totals {
    float of[2];
};

struct L2Norm {
    static constexpr int SUMS = 1;
    static constexpr bool READS_DY = false, WRITES_ROWS = true;

    static DEVICE bool reads_x(const Work&) { return true; }
    static DEVICE void add(const Work&, Totals& sums, float x, float) { sums.of[0] = fmaf(x, x, sums.of[0]); }

    template <class T>
    static DEVICE Totals finish(const Work& work, Totals sums, int64) {
        return {{1.0f / (sqrtf(larger(sums.of[0] + work.epsilon, work.floor)) + work.offset)}};
    }

    static DEVICE float apply(const Work&, const Totals& factors, float x, float) { return x * factors.of[0]; }
};

// With d = sqrt(max(S + epsilon, floor)) and D = d + offset: dx = dy / D - x * (x . dy) / d / D / D.
struct L2NormBackward {
    static constexpr int SUMS = 2;
    static constexpr bool READS_DY = true, WRITES_ROWS = true;

    static DEVICE bool reads_x(const Work&) { return true; }
    static DEVICE void add(const Work&, Totals& sums, float x, float dy) {
        sums.of[0] = fmaf(x, x, sums.of[0]);
        sums.of[1] = fmaf(x, dy, sums.of[1]);
    }

    template <class T>
    static DEVICE Totals finish(const Work& work, Totals sums, int64) {
        const float guarded = sums.of[0] + work.epsilon;
        const bool is_floored = guarded < work.floor;
        const float root = sqrtf(is_floored ? work.floor : guarded);
        const float inverse = 1.0f / (root + work.offset);
        const bool is_constant = is_floored || (root == 0.0f && work.offset > 0.0f);
        return {{inverse, is_constant ? 0.0f : sums.of[1] / root * inverse * inverse}};
    }

    static DEVICE float apply(const Work&, const Totals& factors, float x, float dy) {
        return fmaf(-x, factors.of[1], dy * factors.of[0]);
    }
};

// `scale` is coeff, divided by the count for MEAN.
struct Reduction {
    static constexpr int SUMS = 1;
    static constexpr bool READS_DY = false, WRITES_ROWS = false;

    static DEVICE bool reads_x(const Work&) { return true; }
    static DEVICE void add(const Work& work, Totals& sums, float x, float) {
        const float term = work.operation == ASUM ? fabsf(x) : x;
        sums.of[0] = fmaf(term, work.operation == SUMSQ ? x : 1.0f, sums.of[0]);
    }

    template <class T>
    static DEVICE Totals finish(const Work& work, Totals sums, int64) {
        return {{sums.of[0] * work.scale}};
    }
};

// Here dy has one value a row, and nothing is summed.
struct ReductionBackward {
    static constexpr int SUMS = 0;
    static constexpr bool READS_DY = false, WRITES_ROWS = true;

    static DEVICE bool reads_x(const Work& work) { return work.operation == ASUM || work.operation == SUMSQ; }

    template <class T>
    static DEVICE Totals finish(const Work& work, Totals, int64 row) {
        return {{row < work.outer ? widen(static_cast<const T*>(work.dy)[row]) * work.scale : 0.0f}};
    }

    static DEVICE float apply(const Work& work, const Totals& factors, float x, float) {
        const float sign = x > 0.0f ? 1.0f : x < 0.0f ? -1.0f : x;
        return factors.of[0] * (work.operation == ASUM ? sign : work.operation == SUMSQ ? 2.0f * x : 1.0f);
    }
};
