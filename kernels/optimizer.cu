// Adam, AdamW and LAMB over all tensors at once. They are bound by memory: a block takes one chunk of one tensor, and a
// thread moves 16 bytes of each array at a time.
//
// A norm is summed in two steps, so that it needs no atomics: one launch writes a sum for each block, and every block
// of the next adds those up in the same order.
#include "common.cuh"

constexpr int WARPS = THREADS / WARP;
enum OptimizerKind { ADAM, ADAMW, LAMB };

template <class Visit>
DEVICE void for_each_four(const Chunk& chunk, Visit visit) {
    UNROLL_BY(1) for (unsigned offset = 4 * threadIdx.x; offset < chunk.len; offset += 4 * THREADS)
        visit(chunk.start + offset);
}

DEVICE bool any(const Packed<float, 4>& four) { return four.words[0] | four.words[1] | four.words[2] | four.words[3]; }

DEVICE void write_parameters(const OptimizerArguments& args, unsigned first, const float (&parameters)[4]) {
    store(args.parameters + first, parameters);
    if (args.bf16_copy) store(args.bf16_copy + first, parameters);
}

extern "C" __global__ void __launch_bounds__(THREADS) gradient_norm(const OptimizerArguments args) {
    follow_previous_kernel();
    float sum[1] = {};
    for (unsigned index = blockIdx.x * THREADS + threadIdx.x; index < args.square_count; index += gridDim.x * THREADS)
        sum[0] += args.squares[index];
    for (unsigned index = blockIdx.x; index < args.chunk_count; index += gridDim.x) {
        constexpr int ROUNDS = CHUNK_LEN / (4 * THREADS);
        Chunk chunk = args.chunks[index];
        if (args.squares && !chunk.cleared) continue;
        Packed<float, 4> gradients[ROUNDS] = {};
        UNROLL for (int round = 0; round < ROUNDS; ++round) {
            unsigned offset = 4 * (round * THREADS + threadIdx.x);
            if (offset < chunk.len) gradients[round] = load<4>(args.gradients + chunk.start + offset);
        }
        UNROLL for (int i = 0; i < 4 * ROUNDS; ++i) sum[0] += gradients[i / 4][i % 4] * gradients[i / 4][i % 4];
    }
    block_sum<WARPS>(sum);
    if (threadIdx.x == 0) args.norms[blockIdx.x] = sum[0];
}

// Adam's direction, before any decay.
DEVICE float direction(const OptimizerArguments& args, const Step& step, float mean, float variance) {
    return mean / fmaf(sqrtf(variance), step.second_correction, args.epsilon);
}

// Updates the moments and, except for LAMB, the parameters.
extern "C" __global__ void __launch_bounds__(THREADS) optimize(const OptimizerArguments args) {
    follow_previous_kernel();
    Chunk chunk = args.chunks[blockIdx.x];
    Step step = (*args.step)[0];
    step.step_size *= chunk.rate_multiplier;
    float scale = 1, decay = chunk.decayed ? args.decay : 0;
    if (args.norm_partials) {
        float sum[1] = {};
        for (unsigned partial = threadIdx.x; partial < args.norm_partials; partial += THREADS)
            sum[0] += args.norms[partial];
        block_sum<WARPS>(sum);
        scale = args.clip / fmaxf(args.clip, sqrtf(sum[0]));
    }
    float squares[2] = {};
    for_each_four(chunk, [&](unsigned first) {
        auto old = load<4>(args.parameters + first), gradients = load<4>(args.gradients + first);
        auto old_exp_avg = load<4>(args.exp_avg + (first - args.first)),
             old_exp_avg_sq = load<4>(args.exp_avg_sq + (first - args.first));
        // The moments of an embedding's rows stay zero until a batch uses them.
        bool used = any(gradients), moves = (OPTIMIZER == ADAM) | used | any(old_exp_avg) | any(old_exp_avg_sq);
        float parameters[4], exp_avg[4], exp_avg_sq[4];
        UNROLL for (int i = 0; i < 4; ++i) {
            float gradient = OPTIMIZER == ADAM ? fmaf(decay, old[i], scale * gradients[i]) : scale * gradients[i];
            exp_avg[i] = fmaf(args.mean_rate, gradient - old_exp_avg[i], old_exp_avg[i]);
            exp_avg_sq[i] = fmaf(args.variance_rate, gradient * gradient - old_exp_avg_sq[i], old_exp_avg_sq[i]);
            float update = direction(args, step, exp_avg[i], exp_avg_sq[i]);
            parameters[i] =
                old[i] - (step.step_size * update + (OPTIMIZER == ADAMW ? step.learning_rate * decay * old[i] : 0));
            update = fmaf(decay, old[i], update);
            squares[0] += old[i] * old[i], squares[1] += update * update;
        }
        if (moves) {
            store(args.exp_avg + (first - args.first), exp_avg);
            store(args.exp_avg_sq + (first - args.first), exp_avg_sq);
        }
        if (OPTIMIZER != LAMB) write_parameters(args, first, parameters);
        // Most of an embedding's gradient is zero already.
        if (chunk.cleared && used) store(args.gradients + first, Packed<float, 4>{});
    });
    if (OPTIMIZER != LAMB) return;
    block_sum<WARPS>(squares);
    if (threadIdx.x == 0) store(args.norms + NORM_PARTIALS + 2 * blockIdx.x, squares);
}

// Scales each decayed tensor's update to the length of the tensor. Working the update out again from the moments moves
// no more memory than storing it would.
extern "C" __global__ void __launch_bounds__(THREADS) lamb_update(const OptimizerArguments args) {
    follow_previous_kernel();
    Chunk chunk = args.chunks[blockIdx.x];
    Step step = (*args.step)[0];
    step.step_size *= chunk.rate_multiplier;
    float squares[2] = {};
    for (unsigned index = threadIdx.x; index < chunk.siblings.len; index += THREADS) {
        auto pair = load<2>(args.norms + NORM_PARTIALS + 2 * (chunk.siblings.start + index));
        squares[0] += pair[0], squares[1] += pair[1];
    }
    block_sum<WARPS>(squares);
    float trust = chunk.decayed && squares[0] > 0 && squares[1] > 0 ? sqrtf(squares[0]) / sqrtf(squares[1]) : 1;
    float decay = chunk.decayed ? args.decay : 0;
    for_each_four(chunk, [&](unsigned first) {
        auto old = load<4>(args.parameters + first);
        auto exp_avg = load<4>(args.exp_avg + (first - args.first)),
             exp_avg_sq = load<4>(args.exp_avg_sq + (first - args.first));
        float parameters[4];
        UNROLL for (int i = 0; i < 4; ++i)
            parameters[i] =
                old[i] - step.step_size * trust * fmaf(decay, old[i], direction(args, step, exp_avg[i], exp_avg_sq[i]));
        write_parameters(args, first, parameters);
    });
}
