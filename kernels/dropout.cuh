// Dropout from a counter-based generator. The CPU backend has the same hash, so both drop the same elements.
#pragma once
#include "common.cuh"

struct Dropout {
    Array<unsigned, 2> key;
    unsigned threshold;
    float scale;
};

DEVICE float dropout_factor(const Dropout& dropout, unsigned index) {
    unsigned hash = (index ^ dropout.key.items[0]) * 0x9e3779b1u;
    hash = ((hash ^ hash >> 16) + dropout.key.items[1]) * 0x85ebca6bu;
    hash = (hash ^ hash >> 13) * 0xc2b2ae35u;
    return hash < dropout.threshold ? 0.0f : dropout.scale;
}
