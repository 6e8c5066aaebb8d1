// Each clause u of the pair attends to the masked context: u + sum of alpha p con, with alpha = softmax(u . p con).
// Heads split the columns. A query is one head of one clause of the pair.
#pragma once
#include "sample.cuh"

constexpr int HEAD_WIDTH = WIDTH / HEADS;

struct Attention {
    const Clauses& clauses;
    int queries = clauses.pair * HEADS;
    // The mask's logit gradients come first in the scratch rows.
    float* attended = clauses.scratch + clauses.len;
    float* weights = attended + clauses.pair * WIDTH;
    float* score_gradients = weights + queries * clauses.len;

    DEVICE int cell(int pair_row, int column, int row) const {
        return (pair_row * HEADS + column / HEAD_WIDTH) * clauses.len + row;
    }

    // For each query and context clause, the dot product of `left(pair row, column)` with the masked clause.
    template <class Left>
    DEVICE void dots(float* to, Left left) const {
        for (int row = clauses.pair + warp_index(); row < clauses.len; row += WARPS) {
            float p = clauses.mask[row];
            for (int query = 0; query < queries; ++query) {
                float dot = sum_along<HEAD_WIDTH>(query % HEADS * HEAD_WIDTH, [&](int column) {
                    return left(query / HEADS, column) * clauses.at(row, column);
                });
                if (lane_index() == 0) to[query * clauses.len + row] = p * dot;
            }
        }
        __syncthreads();
    }

    // Calls `visit(cell)` for the lane's share of a query's context.
    template <class Visit>
    DEVICE void for_each_key(int query, Visit visit) const {
        for (int row = clauses.pair + lane_index(); row < clauses.len; row += WARP) visit(query * clauses.len + row);
    }

    // One column of the sum of the masked context, weighted by a query's `factors`.
    DEVICE float mix(const float* factors, int pair_row, int column) const {
        return sum_down(clauses, [&](int row) {
            return factors[cell(pair_row, column, row)] * clauses.mask[row] * clauses.at(row, column);
        });
    }

    // Each element of `attended` is for the thread that `for_each_element` deals it to.
    DEVICE void forward() const {
        dots(weights, [&](int pair_row, int column) { return clauses.at(pair_row, column); });
        for (int query = warp_index(); query < queries; query += WARPS) {
            float most = LOWEST, total = 0;
            for_each_key(query, [&](int cell) { most = fmaxf(most, weights[cell]); });
            most = warp_max(most);
            for_each_key(query, [&](int cell) { total += expf(weights[cell] - most); });
            total = warp_sum(total);
            for_each_key(query, [&](int cell) { weights[cell] = expf(weights[cell] - most) / total; });
        }
        __syncthreads();
        for_each_element(clauses.pair, [&](int row, int column) {
            attended[row * WIDTH + column] = clauses.at(row, column) + mix(weights, row, column);
        });
    }

    // Adds to the pair's gradients, given `attended_gradient(pair row, column)`.
    template <class Gradient>
    DEVICE void backward(Gradient attended_gradient) const {
        dots(score_gradients, attended_gradient);
        for (int query = warp_index(); query < queries; query += WARPS) {
            float mean = 0;
            for_each_key(query, [&](int cell) { mean += weights[cell] * score_gradients[cell]; });
            mean = warp_sum(mean);
            for_each_key(query,
                         [&](int cell) { score_gradients[cell] = weights[cell] * (score_gradients[cell] - mean); });
        }
        __syncthreads();
        for_each_element(clauses.pair, [&](int row, int column) {
            clauses.gradients[row * WIDTH + column] +=
                attended_gradient(row, column) + mix(score_gradients, row, column);
        });
    }

    // After `backward`, the gradient of one element of the masked context.
    template <class Gradient>
    DEVICE float context_gradient(Gradient attended_gradient, int row, int column) const {
        float sum = 0;
        UNROLL_BY(1) for (int pair_row = 0; pair_row < clauses.pair; ++pair_row) {
            int at = cell(pair_row, column, row);
            sum +=
                weights[at] * attended_gradient(pair_row, column) + score_gradients[at] * clauses.at(pair_row, column);
        }
        return sum;
    }
};
