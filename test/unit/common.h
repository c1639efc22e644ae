// Helpers for all unit tests.

#ifndef TEST_COMMON_H_
#define TEST_COMMON_H_

#include <cstdint>
#include <cstring>
#include <filesystem>
#include <gtest/gtest.h>
#include <random>
#include <vector>

using Bytes = std::vector<uint8_t>;

// The same bytes for the same seed.
inline Bytes random_bytes(size_t length, uint64_t seed)
{
    std::mt19937_64 random(seed);
    Bytes bytes(length + sizeof(uint64_t));

    for (size_t i = 0; i < length; i += sizeof(uint64_t)) {
        uint64_t word = random();
        std::memcpy(&bytes[i], &word, sizeof(word));
    }
    bytes.resize(length);
    return bytes;
}

inline size_t count_entries(const char *folder)
{
    std::filesystem::directory_iterator entries(folder);
    return std::distance(begin(entries), end(entries));
}

#endif
