// Adam over all parameters in one launch. It is bound by memory: a thread moves 16 bytes of each array.
#include "common.cuh"

extern "C" __global__ void __launch_bounds__(THREADS) adam(const AdamArguments args) {
    unsigned first = (blockIdx.x * THREADS + threadIdx.x) * 4;
    if (first >= args.len) return;
    auto old_parameters = load<4>(args.parameters + first), gradients = load<4>(args.gradients + first);
    auto old_means = load<4>(args.means + first), old_variances = load<4>(args.variances + first);
    const Step& step = (*args.step)[0];
    float parameters[4], means[4], variances[4];
    UNROLL for (int i = 0; i < 4; ++i) {
        float gradient = fmaf(args.decay, old_parameters[i], gradients[i]);
        means[i] = fmaf(args.mean_rate, gradient - old_means[i], old_means[i]);
        variances[i] = fmaf(args.variance_rate, gradient * gradient - old_variances[i], old_variances[i]);
        parameters[i] = old_parameters[i] - step.step_size * means[i] / fmaf(sqrtf(variances[i]), step.second_correction, args.epsilon);
    }
    store(args.parameters + first, parameters);
    store(args.means + first, means);
    store(args.variances + first, variances);
    // Most of an embedding's gradient is zero already.
    if (gradients.words[0] | gradients.words[1] | gradients.words[2] | gradients.words[3])
        store(args.gradients + first, Packed<float, 4>{});
}
