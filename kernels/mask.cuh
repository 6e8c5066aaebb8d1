// The sigmoid mask over context clauses, and its loss.
#pragma once
#include "sample.cuh"

// Writes each clause's probability. Each warp's first lane returns a share of the loss.
DEVICE float mask_forward(const HeadArguments& args, const Clauses& clauses) {
    const float* weight = args.parameters + args.tensors.mask_weight;
    float loss = 0;
    for (int row = warp_index(); row < clauses.len; row += WARPS) {
        float probability = 1;
        if (MASK && row >= clauses.pair) {
            float logit = sum_along<WIDTH>(0, [&](int column) { return clauses.at(row, column) * weight[column]; });
            logit += args.parameters[args.tensors.mask_bias];
            probability = sigmoid(logit);
            if (clauses.conditions)
                loss -= (*args.step)[0].mask_weight * log_sigmoid(clauses.conditions[row] ? logit : -logit);
        }
        if (lane_index() == 0) clauses.mask[row] = probability;
    }
    __syncthreads();
    return lane_index() == 0 ? loss : 0;
}

// Writes the context's gradients from `masked_gradient(row, column)`, and adds the mask's own to `partial`.
template <class Gradient>
DEVICE void mask_backward(const HeadArguments& args, const Clauses& clauses, float* partial, Gradient masked_gradient) {
    const float* weight = args.parameters + args.tensors.mask_weight;
    float* logit_gradients = clauses.scratch;
    for (int row = clauses.pair + warp_index(); row < clauses.len; row += WARPS) {
        float p = clauses.mask[row], logit_gradient = 0;
        float* gradient = clauses.gradients + row * WIDTH;
        float incoming[ceil_div(WIDTH, WARP)], along = 0;
        UNROLL for (int i = 0; i < ceil_div(WIDTH, WARP); ++i) {
            int column = i * WARP + lane_index();
            incoming[i] = column < WIDTH ? masked_gradient(row, column) : 0;
            if (column < WIDTH) along += incoming[i] * clauses.at(row, column);
        }
        if (MASK) {
            logit_gradient = warp_sum(along) * p * (1 - p);
            if (clauses.conditions) logit_gradient += (*args.step)[0].mask_weight * (p - clauses.conditions[row]);
            if (lane_index() == 0) logit_gradients[row] = logit_gradient;
        }
        UNROLL for (int i = 0; i < ceil_div(WIDTH, WARP); ++i) {
            int column = i * WARP + lane_index();
            if (column < WIDTH)
                gradient[column] = MASK ? p * incoming[i] + logit_gradient * weight[column] : incoming[i];
        }
    }
    if (!MASK) return;
    __syncthreads();
    // The bias is one more column, of ones.
    for (int column = threadIdx.x; column <= WIDTH; column += THREADS)
        partial[column] += sum_down(
            clauses, [&](int row) { return logit_gradients[row] * (column < WIDTH ? clauses.at(row, column) : 1); });
}
