// Moves numbers between PyTorch's order and the order that the kernels work in.
#include "common.cuh"

extern "C" __global__ void __launch_bounds__(THREADS) pack(const PackArguments args) {
    unsigned first = (blockIdx.x * THREADS + threadIdx.x) * 4;
    if (first >= args.len) return;
    auto sources = load<4>(args.sources + first);
    float values[4];
    UNROLL for (int i = 0; i < 4; ++i)
        values[i] = sources.words[i] == NOWHERE ? 0.0f : args.parameters[sources.words[i]];
    store(args.packed + first, values);
}

// One launch serves every layer: each set of partials has a range of blocks, and a thread adds up one number's parts.
extern "C" __global__ void __launch_bounds__(THREADS) sum_partials(const __grid_constant__ SumArguments args) {
    int set = 0;
    while (blockIdx.x >= args.sets.items[set].end_block) ++set;
    const PartialSet& partials = args.sets.items[set];
    unsigned index = (blockIdx.x - partials.first_block) * THREADS + threadIdx.x;
    if (index >= partials.len) return;
    Target target = partials.targets[index];
    if (target.plus == NOWHERE) return;
    float sum = 0;
    constexpr int AT_ONCE = 16;
    for (unsigned first = 0; first < partials.parts; first += AT_ONCE) {
        float parts[AT_ONCE];
        UNROLL for (int i = 0; i < AT_ONCE; ++i)
            parts[i] = first + i < partials.parts ? partials.values[size_t(first + i) * partials.len + index] : 0.0f;
        UNROLL for (int i = 0; i < AT_ONCE; ++i) sum += parts[i];
    }
    args.gradients[target.plus] += sum;
    if (target.minus != NOWHERE) args.gradients[target.minus] -= sum;
}
