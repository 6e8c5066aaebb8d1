// One sample as a block of the head sees it.
//
// Its clauses are rows: the causes, the emotion clause, the context. Work along a row (a dot product) goes to a warp,
// and work down a column (a weighted sum of rows) to a thread. Stages pass their results through the sample's scratch
// rows in global memory, so no sample is too long; each function ends with a barrier if it wrote any.
#pragma once
#include "common.cuh"

constexpr int WARPS = THREADS / WARP;

struct Clauses {
    Sample sample;
    int len, pair;
    const float* vectors;
    float *mask, *gradients, *scratch;
    const unsigned* conditions;

    DEVICE Clauses(const HeadArguments& args, unsigned index) : sample((*args.samples)[index]) {
        size_t first = sample.clauses.start;
        len = sample.clauses.len, pair = sample.causes + 1;
        vectors = args.clauses + first * WIDTH;
        gradients = args.clause_gradients + first * WIDTH;
        mask = args.mask + first;
        scratch = args.scratch + first * SCRATCH_WIDTH;
        conditions = args.conditions && sample.has_conditions ? &(*args.conditions)[first] : nullptr;
    }

    DEVICE float at(int row, int column) const { return vectors[row * WIDTH + column]; }

    // Where an element is in a classifier's input, past any empty cause slots.
    DEVICE int slot(int row, int column) const {
        return (row < pair - 1 ? row : row - (pair - 1) + CAUSE_SLOTS) * WIDTH + column;
    }
};

// The sum of `term(column)` over COLUMNS columns from `first`, for the whole warp.
template <int COLUMNS, class Term>
DEVICE float sum_along(int first, Term term) {
    float sum = 0;
    UNROLL_BY(8) for (int column = 0; column < COLUMNS; column += WARP)
        if (column + lane_index() < COLUMNS) sum += term(first + column + lane_index());
    return warp_sum(sum);
}

// The sum of `term(row)` over the context.
template <class Term>
DEVICE float sum_down(const Clauses& clauses, Term term) {
    float sum = 0;
    UNROLL_BY(8) for (int row = clauses.pair; row < clauses.len; ++row) sum += term(row);
    return sum;
}

// Deals the elements of the first `rows` rows out to the threads, the same way every time.
template <class Visit>
DEVICE void for_each_element(int rows, Visit visit) {
    for (unsigned index = threadIdx.x; index < rows * WIDTH; index += THREADS) visit(index / WIDTH, index % WIDTH);
}
