// A source of random numbers. Without a seed, every source gives another series, and so does a copy of one.
#include <random>

#include "base.h"

class Random {
public:
    Random() : engine_(std::random_device{}()), seeded_(false) {}
    explicit Random(std::uint64_t seed) : engine_(seed), seeded_(true) {}
    Random(const Random& other) { *this = other; }
    Random& operator=(const Random& other) {
        engine_ = other.engine_;
        if (!(seeded_ = other.seeded_)) engine_.seed(std::random_device{}());
        return *this;
    }

    template <class T>
    void normal(T* y, size count, T shift, T scale) {
        std::normal_distribution<T> standard;
        for (size i = 0; i < count; i++) y[i] = shift + scale * standard(engine_);
    }

    template <class T>
    void uniform(T* y, size count, T shift, T scale) {
        constexpr int digits = std::numeric_limits<T>::digits;
        constexpr T unit = 1 / static_cast<T>(std::uint64_t{1} << digits);
        for (size i = 0; i < count; i++) y[i] = shift + scale * (static_cast<T>(engine_() >> (64 - digits)) * unit);
    }

private:
    std::mt19937_64 engine_;
    bool seeded_;
};
